"""What `cairn.torch.State` stores, refuses and survives."""

import json
import math
import os
import random
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import timedelta
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import cairn
from cairn.torch import State
from conftest import CHECKOUT, eventually, has_ended, java_of, save, steps
from jobs import bits


@pytest.fixture
def run(tmp_path):
    with cairn.Run(tmp_path / "store", "job") as run:
        yield run


def network(width=4):
    return nn.Sequential(OrderedDict(fc=nn.Linear(4, width), norm=nn.BatchNorm1d(width)))


def trained(model):
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(3, 4)).square().sum().backward()
    optimizer.step()
    return optimizer


def files_of(tmp_path, checkpoint):
    return tmp_path / "store" / checkpoint.id / "files"


def command(*arguments):
    return subprocess.run([CHECKOUT / "bin/cairn", *map(str, arguments)], capture_output=True, text=True)


def test_importing_cairn_needs_no_torch_and_cairn_torch_needs_no_numpy(tmp_path):
    code = f"""
import cairn, sys
assert "torch" not in sys.modules
sys.modules["numpy"] = None
import torch
with cairn.Run({str(tmp_path)!r}, "job") as run:
    state = cairn.torch.State(run, model=torch.nn.Linear(1, 1))
    for _ in state.batches(torch.utils.data.DataLoader(range(2)), epochs=1):
        state.save(7)
    assert state.resume() == 7
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", code], check=True)


def test_a_checkpoint_is_safetensors_and_json_under_the_plain_names(run, tmp_path):
    model = network()
    optimizer = trained(model)
    wrapped = torch.compile(nn.DataParallel(nn.Sequential(OrderedDict(fc=torch.compile(model.fc), norm=model.norm))))
    state = State(run, model=wrapped, optimizer=optimizer, scheduler=None)
    assert state.resume() == 0
    # It leaves gradients behind, which the next step has no use for.
    optimizer.step()
    state.save(5, metrics={"loss": torch.tensor(0.5, requires_grad=True)}, labels={"by": "me"})
    saved = run.wait()
    assert (saved.step, saved.metrics, saved.labels["by"]) == (5, {"loss": 0.5}, "me")
    assert sorted(saved.files) == ["model.safetensors", "optimizer.safetensors", "ranks/00000.json", "state.json"]
    assert bits(load_file(files_of(tmp_path, saved) / "model.safetensors")) == bits(dict(model.state_dict()))
    moments = load_file(files_of(tmp_path, saved) / "optimizer.safetensors")
    assert moments["state.fc.weight.exp_avg"].equal(optimizer.state[model.fc.weight]["exp_avg"])
    plain = network()
    assert State(run, model=plain, optimizer=torch.optim.Adam(plain.parameters())).resume() == 5
    assert bits(plain.state_dict()) == bits(model.state_dict())
    assert state.resume() == 5


def test_every_value_comes_back_with_its_type(run, tmp_path):
    square = torch.arange(12.0).view(3, 4)
    values = {
        "plain": [None, True, 1 << 80, -0.0, 1.0, math.inf, math.nan, "é\ud800", b"\0\xff", (1, (2,))],
        "containers": [{3}, frozenset("a"), Counter({5: 2}), OrderedDict(b=1), deque([1], 5), defaultdict(list, a=[1])],
        "keys": {
            1: square.t(),
            "1": square[:, 1],
            (2, None): 3,
            "$tensor": "x",
            "a.b": square[0],
            "a": {"b": square[1]},
        },
        "torch": [torch.bfloat16, torch.device("cpu"), torch.Size([2]), torch.empty(0, 3), torch.tensor(True)],
        "types": [square.to(each) for each in (torch.float8_e4m3fn, torch.complex64, torch.uint16, torch.int8)],
        "numpy": [np.float32(0.1), np.int64(3), np.bool_(True), np.arange(6).reshape(2, 3).T, np.float64("nan")],
    }
    generators = {"a": torch.Generator(), "b": random.Random(), "c": np.random.default_rng()}

    def draws():
        return torch.rand(1, generator=generators["a"]), generators["b"].random(), generators["c"].random()

    State(run, notes=values, **generators).save(1)
    expected, back = draws(), {}
    State(run, notes=back, **generators).resume()
    assert bits([back, draws()]) == bits([values, expected])
    for file in files_of(tmp_path, run.wait()).rglob("*.json"):
        json.loads(file.read_text(), parse_constant=pytest.fail)


def itself():
    values = []
    values.append(values)
    return values


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (lambda: 1, "a function"),
        (Path(), "PosixPath"),
        (torch.eye(2).to_sparse(), "not dense"),
        (torch.empty(1, device="meta"), "no values yet"),
        (torch.zeros(1, dtype=torch.complex128), "complex128"),
        (np.array(["text"]), "NumPy's type"),
        (itself(), "contains itself"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_what_cannot_be_stored_is_refused_by_its_path(run, value, cause):
    notes = {}
    state = State(run, notes=notes)
    notes["deep"] = [0, value]
    for call in lambda: state.save(1), lambda: State(run, notes=notes):
        with pytest.raises(TypeError, match=re.escape("notes['deep'][1]") + ".*" + cause):
            call()
    notes.clear()
    state.save(2)
    assert steps(run.checkpoints()) == [2]


def test_wrong_arguments_are_named(run):
    model = network()
    with pytest.raises(ValueError, match=r"optimizer trains a tensor of the shape \[4, 4\]"):
        State(run, model=model, optimizer=trained(network()))
    with pytest.raises(TypeError, match="best is a float"):
        State(run, best=0.5)
    with pytest.raises(ValueError, match="snapshot must be"):
        State(run, model=model, snapshot="fast")
    with pytest.raises(ValueError, match="cannot name an object"):
        State(run, **{"../model": model})
    state = State(run, model=model)
    with pytest.raises(ValueError, match="negative"):
        state.save(-1)
    with pytest.raises(RuntimeError, match="Inside a save's block"), run.save(1):
        state.save(1)
    save(run, 2)
    with pytest.raises(cairn.IncompatibleCheckpointError, match="was not saved by"):
        state.resume()
    run.close()
    with pytest.raises(RuntimeError, match="closed"):
        state.save(3)


def test_a_checkpoint_that_does_not_fit_lists_the_differences_and_changes_nothing(run):
    first = network()
    State(run, model=first, optimizer=trained(first), old={}).save(1)
    other = nn.Sequential(OrderedDict(fc=nn.Linear(4, 4), norm=nn.LayerNorm(5), head=nn.Linear(1, 1)))
    other.fc.bias.data = other.fc.bias.data.double()
    state = State(run, model=other, optimizer=torch.optim.SGD(other.parameters()), new={})
    before = bits([other.state_dict(), torch.get_rng_state()])
    with pytest.raises(cairn.IncompatibleCheckpointError) as error:
        state.resume()
    assert {
        "old is stored, but is not in the state",
        "new is in the state, but is not stored",
        "optimizer is SGD here, but Adam there",
        "model: head.weight is here, but not stored",
        "model: norm.running_mean is stored, but not here",
        "model: norm.weight is F32 [5] here, but F32 [4] there",
        "model: fc.bias is F64 [4] here, but F32 [4] there",
    } <= {line.strip() for line in str(error.value).splitlines()}
    assert bits([other.state_dict(), torch.get_rng_state()]) == before


def test_a_bare_parameter_extra_state_and_strides_are_restored(run):
    class Extra(nn.Conv2d):
        extra = None

        def get_extra_state(self):
            return self.extra

        def set_extra_state(self, extra):
            self.extra = extra

    def job():
        model, heat = Extra(2, 3, 2).to(memory_format=torch.channels_last), torch.rand((), requires_grad=True)
        optimizer = torch.optim.Adam([*model.parameters(), heat], fused=True)
        return model, heat, optimizer, State(run, model=model, loose={"heat": heat}, optimizer=optimizer)

    model, heat, optimizer, state = job()
    (model(torch.rand(1, 2, 3, 3)).sum() * heat).backward()
    optimizer.step()
    model.extra = {"seen": torch.arange(3)}
    state.save(1)
    model2, heat2, optimizer2, state = job()
    state.resume()
    assert bits([model2.state_dict(), heat2, optimizer2.state_dict()]) == bits(
        [model.state_dict(), heat, optimizer.state_dict()]
    )
    assert optimizer2.state[model2.weight]["exp_avg"].stride() == model2.weight.stride()


@pytest.mark.parametrize("snapshot", ["wait", "overlap", "spare"])
def test_a_change_after_the_call_never_reaches_the_checkpoint(store, snapshot):
    model = nn.Linear(2048, 2048)
    with cairn.Run(store, "job") as run:
        state = State(run, model=model, snapshot=snapshot)
        for step in 1, 2, 3:
            model.weight.data.fill_(step)
            state.save(step)
            model.weight.data.fill_(-1)
        for checkpoint in run.checkpoints():
            assert state.resume(checkpoint.id) == checkpoint.step
            assert model.weight.unique().tolist() == [checkpoint.step]


def test_a_tensor_that_is_larger_than_the_windows_of_a_resume_comes_back(run):
    model = nn.ParameterList([torch.rand(1, 3, 25_000_000)])
    expected, state = model[0].detach().clone(), State(run, model=model)
    state.save(1)
    model[0].data.zero_()
    state.resume()
    assert model[0].equal(expected)


def test_a_resume_falls_back_from_damage(run, tmp_path):
    model = network()
    state = State(run, model=model, optimizer=(optimizer := trained(model)))
    state.save(1)
    expected = bits([model.state_dict(), optimizer.state_dict()])
    optimizer.step()
    state.save(2)
    file = files_of(tmp_path, run.wait()) / "optimizer.safetensors"
    file.chmod(0o644)
    file.write_bytes(file.read_bytes()[:-1] + b"\x55")
    assert state.resume() == 1
    assert bits([model.state_dict(), optimizer.state_dict()]) == expected


def test_what_a_failed_resume_has_half_overwritten_is_not_saved(run, tmp_path):
    state = State(run, model=nn.ParameterList([torch.ones(40_000_000)]))
    state.save(1)
    file = files_of(tmp_path, run.wait()) / "model.safetensors"
    file.chmod(0o644)

    def end_with(byte):
        with file.open("r+b") as stored:
            stored.seek(-1, os.SEEK_END)
            stored.write(byte)

    end_with(b"\0")
    with pytest.raises(cairn.CorruptCheckpointError):
        state.resume()
    with pytest.raises(RuntimeError, match="Resume again"):
        state.save(2)
    end_with(b"\x3f")
    assert state.resume() == 1
    state.save(2)


def test_frozen_weights_are_reused_until_they_change_in_any_way(run, tmp_path):
    model = nn.Sequential(nn.Linear(512, 512).requires_grad_(False), nn.Linear(512, 1))
    state, inodes = State(run, model=model), []
    for step in range(5):
        if step == 4:
            model[0].weight.data[7, 7] += 1
        state.save(step)
        inodes.append((files_of(tmp_path, run.wait()) / "model-00001-of-00002.safetensors").stat().st_ino)
    assert inodes[:2] == inodes[2:4]
    assert inodes[4] not in inodes[:4]
    expected = bits(model.state_dict())
    model[0].weight.data.zero_()
    state.resume()
    assert bits(model.state_dict()) == expected


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("value", [math.nan, -math.inf])
def test_weights_that_are_not_finite_stop_the_job_and_are_not_resumed(run, dtype, value):
    net = nn.Linear(3, 3).to(dtype)
    net.register_buffer("mask", torch.full((2,), -math.inf))
    state = State(run, net=net, notes={"losses": torch.full((2,), math.nan)})
    net.weight.data[0, 0] = torch.finfo(dtype).max
    state.save(1)
    net.weight.data[2, 2] = value
    state.save(2)
    with pytest.raises(cairn.DivergedError, match="step 2"):
        state.save(3)
    assert [(each.step, each.diverged) for each in run.checkpoints()] == [(1, False), (2, True)]
    assert state.resume() == 1
    assert net.weight.isfinite().all()


def test_a_job_that_goes_back_by_itself_is_not_stopped_by_what_it_left(run):
    state = State(run, model=(model := nn.Linear(1, 1)))
    state.save(1)
    model.bias.data.fill_(math.nan)
    state.save(2)
    assert state.resume() == 1
    state.save(2)
    assert not run.wait().diverged


@pytest.mark.filterwarnings("ignore")
def test_the_observers_of_quantization_take_the_shapes_that_are_stored(run):
    def prepared():
        model = nn.Sequential(nn.Linear(4, 3))
        model.qconfig = torch.ao.quantization.get_default_qat_qconfig("x86")
        return torch.ao.quantization.prepare_qat(model)

    model, fresh = prepared(), prepared()
    model(torch.rand(2, 4))
    State(run, model=model).save(1)
    State(run, model=fresh).resume()
    assert bits(fresh.state_dict()) == bits(model.state_dict())


def test_a_last_save_that_has_diverged_fails_the_close_unless_nan_is_wanted(tmp_path):
    model = nn.ParameterList([torch.full((2,), math.nan)])
    with pytest.raises(cairn.DivergedError), cairn.Run(tmp_path, "job") as run:
        State(run, model=model).save(1)
    with cairn.Run(tmp_path, "wanted", skip_diverged=False) as run:
        State(run, model=model).save(1)
        assert State(run, model=model).resume() == 1


def test_too_little_memory_is_a_clear_error_and_the_run_lives_on(run):
    notes = {"huge": torch.zeros(1).expand(1 << 42)}
    state = State(run, notes=notes)
    with pytest.raises(MemoryError, match=r"needs 167772\d\d MiB"):
        state.save(1)
    notes.clear()
    state.save(2, wait=True)
    assert steps(run.checkpoints()) == [2]


def test_a_snapshot_is_committed_when_the_script_is_killed_at_once(store, script):
    process = script(
        store,
        """
        import torch
        state = cairn.torch.State(cairn.Run(store, "job"), notes={"ones": torch.ones(1 << 25)})
        print(flush=True), os.kill(os.getpid(), signal.SIGSTOP)
        state.save(9)
        os.kill(os.getpid(), signal.SIGKILL)
        """,
    )
    process.stdout.readline()
    java = java_of(process.pid)
    eventually(lambda: process.send_signal(signal.SIGCONT) or process.poll() == -signal.SIGKILL)
    eventually(lambda: has_ended(java))
    with cairn.Run(store, "job") as run:
        assert State(run, notes=(notes := {})).resume() == 9
    assert notes["ones"].equal(torch.ones(1 << 25))


def test_a_copy_that_ends_after_the_call_is_awaited_and_one_that_never_ends_is_not_committed(tmp_path, script):
    """A thread stands in for a GPU's side stream."""
    process = script(
        tmp_path,
        """
        import threading, torch
        from cairn.torch._cuda import Copier
        take, run = Copier.take, cairn.Run(store, "job")
        state = cairn.torch.State(run, notes=(notes := {"ones": torch.ones(9)}))
        Copier.take = lambda *arguments: threading.Timer(1, take, arguments).start()
        state.save(1)
        run.wait()
        Copier.take = lambda *arguments: None
        state.save(2)
        print(flush=True), time.sleep(600)
        """,
    )
    process.stdout.readline()
    java = java_of(process.pid)
    process.kill()
    eventually(lambda: has_ended(java))
    with cairn.Run(tmp_path, "job") as run:
        assert State(run, notes=(notes := {})).resume() == 1
    assert notes["ones"].equal(torch.ones(9))


@pytest.mark.parametrize("persistent", [False, True])
def test_a_notice_to_all_processes_spares_the_workers_until_the_save(tmp_path, script, persistent):
    process = script(
        tmp_path,
        f"""
        import torch
        loader = torch.utils.data.DataLoader(range(99), num_workers=2, persistent_workers={persistent})
        with cairn.Run(store, "job", stop_on=signal.SIGTERM) as run:
            state = cairn.torch.State(run, notes={{}})
            for batch in state.batches(loader, epochs=1):
                if state.batch == 5:
                    os.system("kill -TERM 0")
                if run.should_stop() and state.batch == 50:
                    state.save(50)
                    sys.exit(cairn.EXIT_PREEMPTED)
        """,
    )
    assert process.wait() == 75
    assert steps(cairn.list_checkpoints(tmp_path)) == [50]


def test_the_example_of_the_docs_prints_the_same_weights_when_it_is_run_again(tmp_path):
    example = re.search("```python\n(.*?)```", (CHECKOUT / "docs/start/pytorch.md").read_text(), re.DOTALL)[1]
    first, second = (subprocess.check_output([sys.executable, "-c", example], cwd=tmp_path) for _ in range(2))
    assert first == second
    assert cairn.list_checkpoints(tmp_path / "checkpoints")[-1].step == 5000


def test_what_release_0_3_0_stored_resumes(tmp_path):
    """Its job stopped after three of the five batches, with the third's gradients still unused."""
    shutil.copytree(CHECKOUT / "tests/release/fixtures/0.3.0/torch", tmp_path / "store")
    ends = [stored_job(store) for store in (tmp_path / "store", tmp_path / "unbroken")]
    assert [first for first, _ in ends] == [3, 0]
    # Another kind of processor changes the last bits. One step changes a weight by about 1e-3.
    torch.testing.assert_close(ends[0][1], ends[1][1], rtol=0, atol=2e-6)


def stored_job(store, stop_at=None):
    torch.manual_seed(0)
    model = nn.Linear(2, 2)
    optimizer = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3])
    loader = torch.utils.data.DataLoader(torch.arange(20.0).view(10, 2), 2, shuffle=True)
    with cairn.Run(store, "job") as run:
        state = State(run, model=model, optimizer=optimizer, scheduler=scheduler)
        first = state.resume()
        for step, batch in enumerate(state.batches(loader, epochs=2), first + 1):
            (model(batch) - torch.rand(2)).square().sum().backward()
            if step % 2 == 0:
                optimizer.step(), optimizer.zero_grad(), scheduler.step()
            if step == stop_at:
                state.save(step)
                break
    return first, model.state_dict()


def shared_bytes():
    files = [file for file in Path("/proc/self/fd").iterdir() if "cairn-snapshot" in os.path.realpath(file)]
    return sum({file.stat().st_ino: file.stat().st_size for file in files}.values())


def test_an_outage_costs_a_second_copy_and_neither_the_best_nor_the_last_save(minio):
    model, size, before = nn.ParameterList([torch.zeros(1 << 22)]), 16 << 20, shared_bytes()
    options = {"keep_last": 1, "keep_best": 1, "metric": "acc", "mode": "max"}
    with cairn.Run(minio.store(), "job", tolerate_outages=timedelta(minutes=5), **options) as run:
        state = State(run, model=model)
        state.save(0, wait=True)
        assert size <= shared_bytes() - before < 1.1 * size
        minio.stop()
        try:
            for step, accuracy in enumerate([0.9, 0.2, 0.3, 0.4], 1):
                model[0].data.fill_(step)
                state.save(step, metrics={"acc": accuracy})
            assert 2 * size <= shared_bytes() - before < 2.2 * size
        finally:
            minio.start()
        kept = run.checkpoints()
        assert steps(kept) == [1, 4]
        for checkpoint in kept:
            state.resume(checkpoint.id)
            assert model[0].unique().tolist() == [checkpoint.step]
    assert shared_bytes() == before


def test_from_pretrained_and_the_commands_read_it(run, tmp_path, caplog):
    from transformers import AutoModelForCausalLM, LlamaConfig

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = AutoModelForCausalLM.from_config(LlamaConfig(vocab_size=32, tie_word_embeddings=True, **sizes))
    optimizer, store, tokens = torch.optim.AdamW(model.parameters()), tmp_path / "store", torch.arange(8)[None]
    state = State(run, model=torch.compile(model), optimizer=optimizer)
    for step in 1, 2:
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        state.save(step)
    first, second = (each.id for each in run.checkpoints())
    model.config.hidden_act = "relu"
    state.resume()
    assert caplog.messages == ["The model's config has hidden_act='relu', and was saved with 'silu'"]
    assert command("get", store, second, tmp_path / "got").returncode == 0
    assert "lm_head.weight" not in load_file(tmp_path / "got/model.safetensors")
    assert bits(AutoModelForCausalLM.from_pretrained(tmp_path / "got").state_dict()) == bits(model.state_dict())
    assert command("export", store, second, tmp_path / "exported").returncode == 0
    assert load_file(tmp_path / "exported/model.safetensors")["model.norm.weight"].equal(model.model.norm.weight)
    assert "model.norm.weight" in command("diff", store, first, second).stdout
    assert command("average", store, first, second, "--id", "soup").returncode == 0
    assert command("slim", store, first, "--drop", "optimizer", "--id", "slim").returncode == 0
    for name in "soup", "slim":
        assert not (store / name / "files/optimizer.safetensors").exists()
        loaded = AutoModelForCausalLM.from_pretrained(store / name / "files")
        assert torch.allclose(loaded.lm_head.weight, model.lm_head.weight, atol=0.01)
