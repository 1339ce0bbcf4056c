"""The samples and DCP, under real kills and a real torchrun."""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.numpy import load_file, save_file

import cairn
from conftest import CHECKOUT, children, eventually, torchrun
from forks import Ranks

TRAIN = [sys.executable, CHECKOUT / "samples/pytorch/train.py"]
DISTRIBUTED = CHECKOUT / "samples/pytorch/train_distributed.py"


def result(*command):
    return json.loads(subprocess.check_output([str(word) for word in command]))


def tensors(store, name):
    with cairn.Run(store, name) as run, run.resume() as found:
        files = [load_file(file) for file in found.path.glob("*.safetensors")]
    assert len(files) >= 2
    return {name: tensor.tobytes() for file in files for name, tensor in file.items()}


def await_line(process, start):
    assert any(line.startswith(start) for line in process.stderr)


def test_the_classifier_goes_on_where_it_ended_or_was_stopped(tmp_path, start):
    first, second = result(*TRAIN, "--storage", tmp_path), result(*TRAIN, "--storage", tmp_path)
    assert (first["resumed"], first["total_epochs"], first["history_runs"]) == (False, 5, 1)
    assert (second["resumed"], second["total_epochs"], second["history_runs"]) == (True, 10, 2)
    assert second["val_acc"] > 0.9
    process = start(*TRAIN, "--storage", tmp_path, "--duration", "10m", stderr=subprocess.PIPE)
    await_line(process, "Epoch 11")
    os.killpg(process.pid, signal.SIGTERM)
    assert "Preempted, and saved" in process.stderr.read()
    assert process.wait() == 75


def test_the_classifier_goes_on_from_what_it_stored_in_0_2_0(tmp_path):
    result(*TRAIN, "--until-epoch", 3, "--storage", tmp_path / "new")
    kept = {each.step: each for each in cairn.list_checkpoints(tmp_path / "new")}
    progress = {"step": 24, "epoch": 2, "batch": 0, "loss_sum": 0, "best_acc": 0.5, "history": [{}]}
    with (
        cairn.restore(tmp_path / "new", kept[24].id) as found,
        cairn.Run(tmp_path / "old", "pytorch-train") as run,
        run.save(24) as path,
    ):
        shutil.copyfile(found.path / "model.safetensors", path / "model.safetensors")
        moments = load_file(found.path / "optimizer.safetensors").items()
        renamed = {"/".join(name.removeprefix("state.").rsplit(".", 1)): each for name, each in moments}
        save_file(renamed, path / "optimizer.safetensors")
        (path / "progress.json").write_text(json.dumps(progress | kept[24].metrics))
    ended = result(*TRAIN, "--until-epoch", 3, "--storage", tmp_path / "old")
    assert (ended["resumed"], ended["prior_total_epochs"], ended["history_runs"]) == (True, 2, 2)
    assert tensors(tmp_path / "old", "pytorch-train") == tensors(tmp_path / "new", "pytorch-train")


def test_the_gpu_check_runs_on_the_cpu():
    check = [sys.executable, CHECKOUT / "samples/pytorch/gpu_check.py", "--device=cpu", "--mib=32", "--rounds=1"]
    lines = subprocess.check_output(check, text=True).splitlines()
    assert "3 kills, snapshot='wait': the same bits" in lines
    assert len([line for line in lines if line.endswith(("met", "missed"))]) == 6
    assert lines[-1].startswith("bytes with 99% frozen")
    assert lines[-1].endswith("met")


def epochs_in(log):
    return re.findall(r"^Epoch (\d+):", log.read_text(), re.MULTILINE)


def test_the_classifier_killed_20_times_ends_with_the_bits_of_an_unbroken_run(store, tmp_path):
    delays, resumed_from = random.Random(1), set()
    job = [TRAIN[1], "--until-epoch", 10_000, "--save-every-steps", 5, "--storage", store]
    for _ in range(20):
        (log := tmp_path / "log").write_text("")
        started = Ranks(1, *job, log=log)
        # However slow the machine is, each start gets further than the last.
        eventually(lambda: len(epochs_in(log)) > 1)
        resumed_from.add(epochs_in(log)[0])
        time.sleep(delays.uniform(0, 0.8))
        if delays.random() < 0.5:
            for child in children(started.processes[0].pid):
                os.kill(child, signal.SIGKILL)
        started.kill()
    assert len(resumed_from) > 5
    epochs = result(*TRAIN, "--epochs", 2, "--storage", store)["total_epochs"]
    result(*TRAIN, "--until-epoch", epochs, "--storage", tmp_path / "unbroken")
    assert tensors(store, "pytorch-train") == tensors(tmp_path / "unbroken", "pytorch-train")


@pytest.mark.parametrize(("rank", "mode"), [(1, []), (0, ["--sharded"])])
def test_the_cnn_ends_with_the_same_bits_when_either_rank_is_killed(tmp_path, start, rank, mode):
    def job(store):
        return torchrun(
            DISTRIBUTED, "--limit=512", "--until-epoch=4", "--save-every-steps=3", *mode, "--storage", store
        )

    launcher = start(*job(tmp_path / "killed"), stderr=subprocess.PIPE)
    await_line(launcher, "Epoch 2")
    for child in children(launcher.pid):
        if f"RANK={rank}" in Path(f"/proc/{child}/environ").read_text().split("\0"):
            os.kill(child, signal.SIGKILL)
    launcher.communicate()
    assert launcher.returncode != 0
    assert result(*job(tmp_path / "killed"))["resumed"]
    result(*job(tmp_path / "unbroken"))
    name = "pytorch-train-distributed"
    assert tensors(tmp_path / "killed", name) == tensors(tmp_path / "unbroken", name)


def test_dcp_save_into_the_path_is_a_sharded_save(store, tmp_path):
    (tmp_path / "job.py").write_text(
        f"""
import cairn, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

dist.init_process_group("gloo")
mesh, whole = init_device_mesh("cpu", (2,)), torch.arange(64.0).view(8, 8)
with cairn.Run({store!r}, "job") as run:
    with run.save(1, all_ranks=True) as path:
        dcp.save({{"w": distribute_tensor(whole, mesh, [Shard(0)])}}, checkpoint_id=path)
    state = {{"w": distribute_tensor(torch.zeros(8, 8), mesh, [Shard(1)])}}
    with run.resume() as found:
        dcp.load(state, checkpoint_id=found.path)
assert state["w"].full_tensor().equal(whole)
dist.barrier()
dist.destroy_process_group()
"""
    )
    assert Ranks(2, tmp_path / "job.py").wait() == [0, 0]
    (saved,) = cairn.list_checkpoints(store)
    assert sorted(saved.files) == [".metadata", "__0_0.distcp", "__1_0.distcp"]


def test_dcp_on_two_ranks_commits_a_whole_model_or_nothing(store, tmp_path):
    (tmp_path / "job.py").write_text(
        f"""
import cairn, pytest, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

dist.init_process_group("gloo")
mesh, whole = init_device_mesh("cpu", (2,)), torch.arange(32.0).view(8, 4)
state, background = {{"w": distribute_tensor(whole.clone(), mesh, [Shard(0)])}}, dist.new_group()
with cairn.Run({store!r}, "job") as run:
    with pytest.raises(ValueError, match="all.ranks"), run.save(1) as path:
        dcp.save(state, checkpoint_id=path)
    with pytest.raises((ValueError, cairn.CairnError), match="enable_consolidation"):
        with run.save(2, all_ranks=True, wait=True) as path:
            writer = dcp.HuggingFaceStorageWriter(str(path), save_distributed=True, enable_consolidation=True)
            dcp.save(state, storage_writer=writer)
    for step in range(3, 8):
        with run.save(step, all_ranks=True) as path:
            run.wait_for(dcp.async_save(state, checkpoint_id=path, process_group=background))
        state["w"] += 1
    with run.resume() as found:
        dcp.load(state, checkpoint_id=found.path)
assert state["w"].full_tensor().equal(whole + 4)
dist.barrier()
dist.destroy_process_group()
"""
    )
    assert Ranks(2, tmp_path / "job.py").wait() == [0, 0]
    saved = {each.step: sorted(each.files) for each in cairn.list_checkpoints(store)}
    assert saved == {step: [".metadata", "__0_0.distcp", "__1_0.distcp"] for step in range(3, 8)}


@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_an_async_save_that_the_run_does_not_know_of_is_whole_or_refused(store):
    state, committed = {"w": torch.ones(1 << 20)}, []
    with cairn.Run(store, "job") as run:
        for step in range(10):
            with suppress(ValueError):
                with run.save(step) as path:
                    future = dcp.async_save(state, checkpoint_id=path)
                committed.append(step)
            future.exception()
        with run.save(10) as path:
            dcp.async_save(state, checkpoint_id=path).result()
        saved = {each.step: sorted(each.files) for each in run.checkpoints()}
    assert saved == {step: [".metadata", "__0_0.distcp"] for step in [*committed, 10]}
