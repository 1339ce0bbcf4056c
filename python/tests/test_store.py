"""A store, seen from beside its jobs."""

import gc
import os
import pickle
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import cairn
from conftest import CHECKOUT, children, eventually, has_ended, save, steps


def example(page, after):
    return re.search(f"{after}\n.*?```python\n(.*?)```", (CHECKOUT / "docs/how-to" / page).read_text(), re.DOTALL)[1]


def state(store, checkpoint, **choice):
    with store.restore(checkpoint, **choice) as found:
        return (found.path / "state").read_text()


def test_an_evaluator_holds_its_checkpoint_and_takes_nothing_over(store):
    beside = cairn.Store(store)
    with cairn.Run(store, "job", keep_last=1, keep_best=1, metric="bleu", mode="max", keep_awaiting=1) as run:
        save(run, 1, wait=True)
        commits = beside.follow("job", until_idle=timedelta(0))
        first = next(commits)
        for step in 2, 3:
            save(run, step, wait=True)
        assert state(beside, first) == "step 1"
        beside.add_metric(first, "bleu", torch.tensor(0.5))
        assert next(commits).step == 3
        with pytest.raises(cairn.CairnError, match="is live"):
            beside.delete_run("job")
        save(run, 4, wait=True)
    assert steps(commits) == [4]
    assert steps(beside.follow("job", metric="bleu", mode="max", until_idle=timedelta(0))) == [1]
    assert "secret" not in repr(beside)


def test_a_team_works_through_one_store(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, rate in ("slow", 0.01), ("mnist", 0.5):
        model = torch.nn.Linear(4, 1)
        adam = torch.optim.Adam(model.parameters(), lr=rate)
        with cairn.Run("checkpoints", name, keep_last=1, slim=True) as run:
            job = cairn.torch.State(run, model=model, adam=adam)
            for step, batch in enumerate(job.batches(torch.utils.data.DataLoader(torch.ones(6, 4), 2), epochs=1), 1):
                model(batch).sum().backward()
                adam.step()
                adam.zero_grad()
                run.record(step, {"loss": 1 / step})
                job.save(step, metrics={"val_acc": rate / step}, labels={"seed": 7})

    names = {"cairn": cairn, "evaluate": lambda path: len(load_file(path / "model.safetensors"))}
    exec(
        example("serving.md", "# Evaluate and serve").replace('"mnist")', '"mnist", until_idle=IDLE)'),
        names | {"IDLE": timedelta(0)},
    )
    exec(example("serving.md", "## Aliases"), names)
    store = names["store"]
    monkeypatch.chdir(tmp_path / "checkpoints")
    first, second, last = store.checkpoints("mnist")
    assert [(each.partial, "adam.safetensors" in each.files, each.metrics["bleu"]) for each in (first, last)] == [
        (True, False, 2),
        (False, True, 2),
    ]
    assert (
        first.labels.items() >= {"batch_size": "2", "learning_rate": "0.5", "torch_version": torch.__version__}.items()
    )
    assert store.checkpoints(labels={"learning_rate": 0.5, "seed": 7}) == [first, second, last]
    assert [(each.name, each.best, each.best_step) for each in store.runs(metric="val_acc", mode="max")] == [
        ("mnist", 0.5, 1),
        ("slow", 0.01, 1),
    ]
    assert store.aliases() == {"production": first.id}
    assert [each for _, each in store.alias_history("production")] == [first.id]
    assert store.show("@production")["families"]["model"]["tensors"]["weight"] == {"dtype": "F32", "shape": [1, 4]}

    store.export("@production", "../model", dtype=torch.bfloat16)
    assert load_file(tmp_path / "model/model.safetensors")["weight"].dtype == torch.bfloat16
    mean = store.average([first, 2], run="mnist", id="-mean")
    assert {each["name"] for each in store.diff(mean, last)["tensors"]} >= {"weight", "bias"}
    monkeypatch.setenv("HOME", str(tmp_path))
    store.get(mean, "~/mean", include="model*")
    assert store.put("../mean", id="again", metrics={"loss": float("nan")}, labels={"a": "b=c\n"}) == "again"
    assert store.checkpoints()[-1].labels == {"a": "b=c\n"}
    store.plot("../sweep.svg", metric="loss")
    assert ">slow<" in (tmp_path / "sweep.svg").read_text()

    store.pin(store.rollback(last))
    assert store.slim(last, drop="adam") == last.id + "-slim"
    store.delete_run("slow")
    assert store.delete("again") and not store.delete("again")
    assert "remove" in store.gc(keep_last=1, grace=timedelta(0), dry_run=True)
    assert len(store.copy(to="../copy")) == 6
    store.verify()
    assert [each.name for each in store.runs()] == ["mnist"]

    monkeypatch.chdir(tmp_path)
    reader = "\nfrom tensorboard.backend.event_processing.event_accumulator import EventAccumulator as Events\n"
    reader += "points = Events('logs/mnist').Reload().Tensors('loss')\n"
    reader += "print([(each.step, round(each.tensor_proto.float_val[0], 2)) for each in points])"
    recipe = example("sweeps.md", "### TensorBoard") + reader
    python = Path(shutil.which("tensorboard")).with_name("python")
    assert subprocess.check_output([python, "-c", recipe], text=True) == "[(1, 1.0), (2, 0.5), (3, 0.33)]\n"


def test_ctrl_c_ends_a_put_and_a_repeat_works(script, tmp_path):
    (tmp_path / "big").mkdir()
    with (tmp_path / "big/file").open("wb") as file:
        file.truncate(20 << 30)
    notebook = script(
        tmp_path / "store",
        f"""
        signal.signal(signal.SIGINT, signal.default_int_handler)
        store = cairn.Store(store)
        try:
            store.put("{tmp_path}/big", id="big")
        except KeyboardInterrupt:
            os.truncate("{tmp_path}/big/file", 1)
            print(store.checkpoints(), store.put("{tmp_path}/big", id="big"))
        """,
    )
    eventually((tmp_path / "store/big/files/file").exists)
    notebook.send_signal(signal.SIGINT)
    assert notebook.stdout.read() == "[] big\n"


def test_errors_speak_python_and_the_process_comes_and_goes_by_itself(tmp_path):
    for name in "one", "two":
        with cairn.Run(tmp_path, name) as run:
            save(run, 1, metrics={"loss": 1})
    before = set(children(os.getpid()))
    store = pickle.loads(pickle.dumps(cairn.Store(tmp_path)))
    for call in store.checkpoints, store.history, store.measurements, store.delete_run:
        with pytest.raises(cairn.CheckpointNotFoundError, match="Its runs: one, two"):
            call("on")
    with pytest.raises(ValueError, match=r"Give an id, or run= with one of \[one, two\]"):
        state(store, "latest")
    with pytest.raises(cairn.CairnError, match="give mode= and metric= with one of"):
        store.pin("best")
    with pytest.raises(ValueError, match="keep_best= needs metric= and mode="):
        store.gc(keep_best=1)
    with pytest.raises(TypeError, match="Give a Checkpoint"):
        store.pin(None)
    one = store.checkpoints("one")[0]
    (tmp_path / one.id / "files/state").unlink()
    with pytest.raises(cairn.CorruptCheckpointError, match=f"FAILED +{one.id}: state"):
        store.verify()
    assert store.delete(1, run="one")
    with ThreadPoolExecutor(3) as threads:
        assert set(threads.map(partial(state, store, run="two"), [1] * 6)) == {"step 1"}

    (java,) = set(children(os.getpid())) - before
    os.kill(java, signal.SIGKILL)
    with pytest.raises(cairn.JavaProcessError):
        store.aliases()
    assert store.aliases() == {}
    (java,) = set(children(os.getpid())) - before
    del store, call
    gc.collect()
    eventually(lambda: has_ended(java))
