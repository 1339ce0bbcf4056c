"""Both trainers under real kills, signals and launchers."""

import functools
import itertools
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pytest

import cairn
from conftest import children, eventually, free_port, torchrun
from forks import Ranks

SCRIPT = Path(__file__).with_name("trainer_jobs.py")
STEPS = 42
BEST = {"eval_strategy": "steps", "eval_steps": 2, "load_best_model_at_end": False, "metric_for_best_model": "loss"}
JOBS = {
    "llama": {"framework": "transformers", "max_steps": STEPS, "noisy": True, "save_total_limit": 1},
    "lora": {"framework": "transformers", "max_steps": STEPS, "lora": True, "save_total_limit": 3, **BEST},
    "lightning": {"framework": "lightning", "max_epochs": -1, "max_steps": STEPS},
}
SHARDS = {"version": 2, "state_dict_type": "SHARDED_STATE_DICT", "cpu_ram_efficient_loading": False}
JOBS["llama in shards"] = JOBS["llama"] | {"fsdp": True, "fsdp_config": SHARDS, "optim": "adamw_torch"}
JOBS["lightning in shards"] = JOBS["lightning"] | {"model": {"shard": "distributed"}}
JOBS["lightning whole"] = JOBS["lightning"] | {"model": {"shard": "whole"}}


class Job:
    def __init__(self, kind, ranks, store, here):
        self.ranks, self.store, self.here = ranks, str(store), Path(here)
        self.settings = JOBS[kind] | ({"devices": ranks} if JOBS[kind]["framework"] == "lightning" else {})

    def argument(self, pause=0, **more):
        """Each start is on a node with an empty disk."""
        for name in "local", "staging":
            shutil.rmtree(self.here / name, ignore_errors=True)
        (self.here / "progress").write_text("")
        places = {"store": self.store, "local": str(self.here / "local"), "result": str(self.here / "result")}
        events = {"progress": str(self.here / "progress"), "pause": pause}
        return json.dumps(self.settings | places | {"events": events} | more)

    def start(self, **more):
        return Ranks(self.ranks, SCRIPT, self.argument(**more))

    def steps(self):
        return sorted(set(map(int, (self.here / "progress").read_text().split())))

    def finish(self, **more):
        assert self.start(**more).wait() == [0] * self.ranks
        return (self.here / "result").read_text()


@functools.cache
def unbroken(kind, ranks):
    with tempfile.TemporaryDirectory() as here:
        return Job(kind, ranks, Path(here, "store"), here).finish()


def kill_at_random(job, times, pick):
    firsts = []
    for _ in range(times):
        started = job.start(pause=0.05)
        enough = pick.randint(5, 6)
        eventually(lambda: len(job.steps()) >= enough or not started.is_alive())  # noqa: B023
        time.sleep(pick.uniform(0, 0.08))
        assert started.is_alive()
        if pick.random() < 0.5:
            for child in (child for each in started.processes for child in children(each.pid)):
                with suppress(ProcessLookupError):
                    os.kill(child, signal.SIGKILL)
        started.kill()
        firsts.append(job.steps()[0])
    assert firsts[-1] > firsts[0] == 1


def damage(store, checkpoint, minio):
    largest = max(checkpoint.files, key=checkpoint.files.get)
    name = f"files/{largest}"
    if "://" not in store:
        path = Path(store, checkpoint.id, name)
        path.chmod(0o600)
        path.write_bytes(path.read_bytes()[::-1])
        return
    account = {"AWS_ACCESS_KEY_ID": "cairn-test", "AWS_SECRET_ACCESS_KEY": "cairn-secret", "AWS_REGION": "us-east-1"}
    command = [
        "s5cmd",
        "--endpoint-url",
        f"http://{minio().address}",
        "pipe",
        f"{store.split('?')[0]}/{checkpoint.id}/{name}",
    ]
    subprocess.run(command, input=bytes(checkpoint.files[largest]), env=os.environ | account, check=True)


SAMPLE = ("minio", "llama", 2), ("disk", "lora", 1), ("disk", "lightning", 2)
CASES = itertools.product(["disk", "minio"], ["llama", "lora", "lightning"], [1, 2])


@pytest.mark.parametrize(
    ("store", "kind", "ranks"),
    [pytest.param(*case, marks=[] if case in SAMPLE else pytest.mark.torture) for case in CASES],
    indirect=["store"],
)
def test_a_job_that_is_killed_five_times_and_damaged_once_ends_with_the_same_bits(
    store, tmp_path, request, kind, ranks
):
    job = Job(kind, ranks, store, tmp_path)
    kill_at_random(job, 5, random.Random(f"{kind}{ranks}{'://' in store}"))
    assert job.finish() == unbroken(kind, ranks)
    *_, older, newest = cairn.list_checkpoints(store)
    damage(store, newest, lambda: request.getfixturevalue("minio"))
    assert job.finish() == unbroken(kind, ranks)
    assert job.steps() == list(range(older.step + 1, STEPS + 1))


@pytest.mark.parametrize(
    "kind", ["lightning in shards", "llama in shards", pytest.param("lightning whole", marks=pytest.mark.torture)]
)
def test_a_job_under_fsdp2_ends_with_the_same_bits(tmp_path, kind):
    job = Job(kind, 2, tmp_path / "store", tmp_path)
    kill_at_random(job, 2, random.Random(1))
    assert job.finish() == unbroken(kind, 2)
    assert any("__1_0.distcp" in name for name in cairn.list_checkpoints(job.store)[-1].files) == ("shards" in kind)


def stop(job, process, send):
    """Returns the step at which all ranks have stopped and saved."""
    eventually(lambda: len(job.steps()) >= 2 or process.poll() is not None)
    send()
    process.wait(120)
    lines = (job.here / "progress").read_text().split()
    assert lines.count(lines[-1]) == job.ranks
    assert cairn.list_checkpoints(job.store)[-1].step == int(lines[-1]) < STEPS
    return int(lines[-1])


def test_lightning_starts_its_own_ranks_and_a_signal_to_the_first_stops_both(tmp_path, start):
    job = Job("lightning", 2, tmp_path / "store", tmp_path)
    process = start(sys.executable, SCRIPT, job.argument(pause=0.3))
    step = stop(job, process, lambda: process.send_signal(signal.SIGUSR1))
    assert process.returncode == 75
    assert start(sys.executable, SCRIPT, job.argument()).wait() == 0
    assert job.steps()[0] == step + 1
    assert (tmp_path / "result").read_text() == unbroken("lightning", 2)


@pytest.mark.parametrize("launcher", ["torchrun", pytest.param("accelerate", marks=pytest.mark.torture)])
def test_a_trainer_saves_when_its_launcher_gets_sigterm(tmp_path, start, launcher):
    job = Job("llama", 2, tmp_path / "store", tmp_path)
    # On a CPU, Accelerate starts several ranks only through mpirun, or through torchrun as if for GPUs.
    accelerate = ["accelerate", "launch", "--multi_gpu", "--num_processes=2", f"--main_process_port={free_port()}"]
    command = torchrun() if launcher == "torchrun" else accelerate
    process = start(*command, SCRIPT, job.argument(pause=0.3, dataloader_num_workers=1))
    step = stop(job, process, process.terminate)
    assert job.finish() == unbroken("llama", 2)
    assert job.steps()[0] == step + 1


@pytest.mark.parametrize(
    ("kind", "number", "workers"),
    [
        ("lightning", signal.SIGTERM, {"loader": {"num_workers": 1, "persistent_workers": True}}),
        ("llama", signal.SIGUSR1, {"dataloader_num_workers": 1, "dataloader_multiprocessing_context": "forkserver"}),
    ],
)
def test_a_signal_to_every_process_ends_the_job_with_75(tmp_path, start, kind, number, workers):
    job = Job(kind, 1, tmp_path / "store", tmp_path)
    process = start(sys.executable, SCRIPT, job.argument(pause=0.3, **workers))
    stop(job, process, lambda: os.killpg(process.pid, number))
    assert process.returncode == 75
    assert job.finish() == unbroken(kind, 1)
