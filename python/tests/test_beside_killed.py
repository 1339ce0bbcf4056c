"""A job, its evaluator and a server, which are killed now and then."""

import os
import random
import signal
import time

import pytest

import cairn
from conftest import eventually, has_ended, java_of

JOB = """
import random
policy = dict(keep_last=2, keep_best=3, metric="bleu", mode="max", keep_every=10, keep_awaiting=1000, slim=True)
with cairn.Run(store, "job", **policy) as run:
    with run.resume() as found:
        start = found.step if found else 0
        assert not found or (found.path / "optimizer.pt").read_text() == str(start)
    for step in range(start + 1, %d + 1):
        with run.save(step) as path:
            (path / "model.bin").write_text(str(step))
            (path / "optimizer.pt").write_text(str(step))
        print(step)
"""
EVALUATOR = """
import random
store = cairn.Store(store)
for checkpoint in store.follow("job"):
    if "bleu" not in checkpoint.metrics:
        with store.restore(checkpoint) as found:
            step = int((found.path / "model.bin").read_text())
        store.alias("production", checkpoint)
        store.add_metric(checkpoint, "bleu", random.Random(step).random())
        print(step)
"""
SERVER = """
store = cairn.Store(store)
while True:
    with store.restore("@production") as found:
        assert (found.path / "model.bin").read_text() == str(found.step)
    print(found.step)
    time.sleep(0.05)
"""


def kill(process):
    """Kills a script and its Java process at once, and says whether it was still at work."""
    try:
        java = java_of(process.pid)
    except (StopIteration, OSError):
        return False
    for pid in java, process.pid:
        os.kill(pid, signal.SIGKILL)
    process.wait()
    eventually(lambda: has_ended(java))
    return True


@pytest.mark.torture
def test_they_end_with_the_policys_checkpoints_and_meet_no_missing_file(script, minio):
    saves = 200
    location, chance = minio.store(), random.Random(saves)
    store = cairn.Store(location)
    job, evaluator = script(location, JOB % (saves - 1)), script(location, EVALUATOR)
    evaluator.stdout.readline()
    server = script(location, SERVER)
    kills = 0
    while all(job.stdout.readline() for _ in range(chance.randint(6, 16))):
        time.sleep(chance.random() / 10)
        kills += kill(job)
        job = script(location, JOB % (saves - 1))
        assert evaluator.poll() is None
        if chance.random() < 0.7 and kill(evaluator):
            evaluator = script(location, EVALUATOR)
    assert job.wait() == 0
    eventually(lambda: evaluator.poll() is not None or all("bleu" in each.metrics for each in store.checkpoints()))
    assert kills > 0 and server.stdout.readline()
    assert [each.poll() for each in (evaluator, server)] == [None, None]
    assert kill(evaluator) and kill(server)

    assert script(location, JOB % saves).wait() == 0
    best = sorted(range(1, saves), key=lambda step: random.Random(step).random())[-3:]
    slim = sorted({*best, *range(10, saves - 1, 10)} - {saves - 1})
    served = store.show("@production")["step"]
    assert served == saves - 1
    found = [(each.step, sorted(each.files)) for each in store.checkpoints()]
    assert found == [(step, ["model.bin"]) for step in slim] + [
        (step, ["model.bin", "optimizer.pt"]) for step in (saves - 1, saves)
    ]
    assert [(each.step, "bleu" in each.metrics) for each in store.history("job")] == [
        (step, step < saves) for step in range(1, saves + 1)
    ]
    store.verify()
