import math
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import cairn
from conftest import eventually, resumed, save, steps


def test_a_run_goes_on_and_keeps_the_last_and_the_best(store):
    with cairn.Run(store, "job", keep_last=1, keep_best=1, metric="loss", mode="min") as run:
        assert resumed(run) is None
        for step, loss in enumerate([3, 1, 2, math.nan]):
            save(run, step, metrics={"loss": loss}, labels={"größe\n": 7})
    with cairn.Run(store, "job") as run:
        assert resumed(run) == "step 3"
        best, _, last = run.checkpoints()
        assert (best.metrics, best.labels, best.files) == ({"loss": 1}, {"größe\n": "7"}, {"state": 6})
        assert math.isnan(last.metrics["loss"])
        assert steps(run.history()) == [0, 1, 2, 3]
        with cairn.restore(store, "best", metric="loss", mode="min") as found:
            assert (found.path / "state").read_text() == "step 1"
        assert resumed(run, best.id) == "step 1"
        assert steps(cairn.list_checkpoints(store, "job")) == [1, 2, 3, 1]
        save(run, 2, wait=True)


@pytest.mark.parametrize("tolerance", [None, timedelta(minutes=1)])
def test_a_block_that_raises_commits_nothing(store, tolerance):
    with cairn.Run(store, "job", tolerate_outages=tolerance) as run:
        with pytest.raises(KeyError), run.save(1) as path:
            (path / "state").write_text("half")
            raise KeyError
        assert not path.exists()
        save(run, 2)
        assert steps(run.checkpoints()) == [2]


def test_a_block_that_wrote_nothing_or_left_a_file_open_commits_nothing(tmp_path):
    with cairn.Run(tmp_path, "job") as run:
        with pytest.raises(ValueError, match="wrote no file"), run.save(1):
            pass
        with pytest.raises(ValueError, match="still open"), run.save(2) as path:
            file = (path / "state").open("w")
        file.close()
        assert run.checkpoints() == []


def test_resume_falls_back_from_damage_and_divergence(tmp_path):
    with cairn.Run(tmp_path, "job") as run:
        save(run, 1)
        save(run, 2, diverged=True)
        save(run, 3)
        first, _, last = run.checkpoints()
        (tmp_path / last.id / "files/state").write_text("step 9")
        assert resumed(run) == "step 1"
        with pytest.raises(cairn.CorruptCheckpointError, match=last.id):
            resumed(run, last.id)
        with pytest.raises(cairn.CheckpointNotFoundError):
            resumed(run, first.id + "0")


def test_pins_and_late_metrics_count_for_retention(tmp_path):
    with cairn.Run(tmp_path, "job", keep_last=1, keep_best=1, metric="bleu", mode="max") as run:
        save(run, 1)
        pinned = run.wait().id
        run.pin(pinned)
        save(run, 2)
        run.add_metric(run.wait().id, "bleu", 31.4)
        save(run, 3)
        assert steps(run.checkpoints()) == [1, 2, 3]
        run.unpin(pinned)
        save(run, 4)
        assert steps(run.checkpoints()) == [2, 4]


def test_an_old_writer_is_told(tmp_path):
    with cairn.Run(tmp_path, "job") as old, cairn.Run(tmp_path, "job") as new:
        with pytest.raises(cairn.StaleWriterError):
            save(old, 1, wait=True)
        assert new.checkpoints() == []


def test_a_failure_in_the_background_is_raised_by_close(tmp_path):
    run = cairn.Run(tmp_path, "job")
    with run.save(1) as path:
        (path / "state").touch()
        cairn.Run(tmp_path, "job").close()
    with pytest.raises(cairn.StaleWriterError):
        run.close()
    with pytest.raises(RuntimeError, match="closed"):
        run.checkpoints()


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"keep_last": -1}, ValueError, "-1"),
        ({"keep_last": 2**40}, ValueError, "keep_last"),
        ({"keep_last": "3"}, TypeError, "keep_last"),
        ({"keep_best": 1}, ValueError, "metric, mode"),
        ({"tolerate_outages": 30}, TypeError, "timedelta"),
        ({"must_resume": True}, cairn.CheckpointNotFoundError, "job"),
    ],
)
def test_bad_settings_are_named(tmp_path, options, error, text):
    with pytest.raises(error, match=text):
        cairn.Run(tmp_path, "job", stop_on=[signal.SIGTERM], **options)
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_the_mirror_takes_over_from_a_lost_store(tmp_path, store):
    with cairn.Run(tmp_path / "first", "job", mirror=store) as run:
        save(run, 1)
    shutil.rmtree(tmp_path / "first")
    with cairn.Run(tmp_path / "first", "job", mirror=store) as run:
        assert resumed(run) == "step 1"


def test_saves_go_on_through_an_outage_and_the_best_is_not_lost(minio, tmp_path, monkeypatch):
    monkeypatch.setenv("CAIRN_STAGING_DIR", str(tmp_path))
    store = minio.store()
    policy = {"keep_last": 1, "keep_best": 1, "metric": "loss", "mode": "min"}
    with cairn.Run(store, "job", tolerate_outages=timedelta(minutes=2), **policy) as run:
        save(run, 0, metrics={"loss": 9}, wait=True)
        minio.stop()
        try:
            for step, loss in enumerate([5, 1, 2, 3, 4], 1):
                save(run, step, metrics={"loss": loss})
            assert len(list(tmp_path.rglob("state"))) <= 3
        finally:
            minio.start()
        eventually(lambda: steps(cairn.list_checkpoints(store)) == [2, 5])
    assert not list(tmp_path.rglob("state"))


@pytest.mark.parametrize("tolerance", [None, timedelta(minutes=1)])
def test_ranks_save_alone_or_together_and_fail_together(store, tolerance):
    def rank(number):
        with cairn.Run(store, "job", rank=number, world_size=2, tolerate_outages=tolerance) as run:
            assert resumed(run) is None
            with pytest.raises((KeyError, cairn.CairnError)), run.save(0, all_ranks=True, wait=True):
                if number == 1:
                    raise KeyError
            for step, together in (1, False), (2, True):
                with run.save(step, all_ranks=together) as path:
                    (path / f"from-{number if together else 0}").touch()
            with run.resume() as found:
                return sorted(file.name for file in found.path.iterdir())

    with ThreadPoolExecutor() as threads:
        assert list(threads.map(rank, [0, 1])) == [["from-0", "from-1"]] * 2
    assert [sorted(each.files) for each in cairn.list_checkpoints(store)] == [["from-0"], ["from-0", "from-1"]]
