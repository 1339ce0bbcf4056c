"""An ordinary slip in a script loses nothing, and ordinary work is not refused."""

import math
import os
import signal
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
from safetensors.torch import save_file

import cairn
from conftest import eventually, java_of, resumed, save, steps

TOLERANCES = pytest.mark.parametrize("tolerance", [None, timedelta(minutes=1)])


def test_a_script_that_forgets_to_resume_keeps_its_highest_step(tmp_path, capfd):
    for series in (1000, 2000), (1, 2, 3):
        with cairn.Run(tmp_path, "job", keep_last=2) as run:
            for step in series:
                save(run, step)
    kept = cairn.list_checkpoints(tmp_path)
    assert steps(kept) == [2000, 2, 3]
    assert capfd.readouterr().err.count(f"cairn rollback file://{tmp_path} {kept[0].id}") == 1


def test_weights_that_turn_nan_leave_the_last_finite_ones_to_resume(store):
    with cairn.Run(store, "job", keep_last=1) as run:
        for step, weight in enumerate([1, 2, math.nan, math.nan]):
            with run.save(step) as path:
                tensors = {"w": torch.full((3,), weight, dtype=torch.bfloat16), "mask": torch.full((3,), -math.inf)}
                save_file(tensors, path / "model.safetensors")
                (path / "usual").touch()
        assert [(each.step, each.diverged) for each in run.checkpoints()] == [(1, False), (3, True)]
        with run.resume() as found, cairn.restore(store) as latest:
            assert found.step == latest.step == 1
            assert (found.path / "model.safetensors").stat().st_mode == (found.path / "usual").stat().st_mode


@TOLERANCES
def test_a_slip_is_refused_by_name_and_the_run_lives(tmp_path, tolerance):
    slips = [
        ({"labels": {"x" * 50_001: 1}}, "label name 'xxx"),
        ({"labels": {"cairn.partial": "true"}}, "cairn.partial"),
        ({"metrics": {os.fsdecode(b"caf\xe9"): 1}}, "metric name 'caf"),
        ({"labels": {"file": os.fsdecode(b"caf\xe9")}}, "label.*file"),
        ({"metrics": {"loss": None}}, "'loss'"),
        ({"step": 2**63}, f"step .* {2**63}"),
    ]
    with cairn.Run(tmp_path, "job", tolerate_outages=tolerance) as run:
        for options, name in slips:
            with pytest.raises((TypeError, ValueError), match=name):
                save(run, **({"step": 1} | options))
        for name, problem in ("a\nb", "control character"), ("__0_0.distcp", ".metadata"):
            with pytest.raises(ValueError, match=problem), run.save(1) as path:
                (path / name).touch()
        with pytest.raises(ValueError, match="no file"), run.save(1) as path:
            (path / "model").mkdir()
        save(run, 2**63 - 1, labels={"x" * 256: 1}, metrics={"café": 1})
        assert steps(run.checkpoints()) == [2**63 - 1]


@TOLERANCES
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_holds_the_bytes_of_the_end_of_its_block(tmp_path, link, tolerance):
    last = tmp_path / "last.ckpt"
    with cairn.Run(tmp_path / "store", "job", tolerate_outages=tolerance) as run:
        for step in range(10):
            last.write_text(f"step {step}")
            with run.save(step) as path:
                link(last, path / "state")
        last.write_text("the next")
        for each in run.checkpoints():
            assert (tmp_path / "store" / each.id / "files/state").read_text() == f"step {each.step}"


@TOLERANCES
def test_a_save_commits_when_its_future_is_done_and_fails_with_it(store, tolerance):
    with cairn.Run(store, "job", tolerate_outages=tolerance) as run:
        done, failed = Future(), Future()
        with run.save(1) as path:
            run.wait_for(done)
        (path / "state").write_text("late")
        done.set_result(None)
        with run.save(2) as path:
            run.wait_for(failed)
            (path / "state").write_text("half")
        failed.set_exception(KeyError())
        with pytest.raises(KeyError):
            run.wait()
        assert resumed(run) == "late"
        with pytest.raises(RuntimeError, match="inside a save"):
            run.wait_for(done)


def both_ranks(store, names):
    def rank(number):
        with cairn.Run(store, "job", rank=number, world_size=2) as run, run.save(1) as path:
            for name in names(number):
                (path / name).touch()

    with ThreadPoolExecutor() as threads:
        return [threads.submit(rank, number) for number in (0, 1)]


def test_a_rank_whose_files_the_chief_lacks_is_told(store):
    _, other = both_ranks(store, lambda rank: [f"shard-{rank}"])
    with pytest.raises(cairn.CairnError, match=r"shard-1.*all_ranks=True"):
        other.result()


@pytest.mark.parametrize("names", [lambda rank: ["state"], lambda rank: [] if rank else ["state"]])
def test_the_same_code_on_every_rank_is_legal(tmp_path, names):
    assert [each.exception() for each in both_ranks(tmp_path, names)] == [None, None]


def test_a_step_may_be_saved_again_with_more_files(tmp_path):
    with cairn.Run(tmp_path, "job", rank=0, world_size=2) as chief:
        with cairn.Run(tmp_path, "job", rank=1, world_size=2) as other:
            for names in ["model"], ["model", "final"]:
                for run in other, chief:
                    with run.save(100, wait=True) as path:
                        for name in names:
                            (path / name).touch()
                    run.wait()
        assert sorted(chief.checkpoints()[-1].files) == ["final", "model"]


def test_an_independent_job_that_looks_like_a_rank_is_told(tmp_path):
    run = cairn.Run(tmp_path, "job-1", rank=1, world_size=3, rank_timeout=timedelta(seconds=1))
    with pytest.raises(cairn.CairnError, match="rank=0, world_size=1"), run:
        save(run, 1)


def test_a_restored_directory_is_the_readers_own(tmp_path):
    with cairn.Run(tmp_path, "job", keep_last=1) as run:
        with run.save(1, wait=True) as path:
            (path / "weights").write_bytes(bytes(2 << 20))
        with pytest.raises(cairn.CorruptCheckpointError, match="overwritten"), cairn.restore(tmp_path) as found:
            (found.path / "weights").chmod(0o600)
            (found.path / "weights").write_text("as root can")
        save(run, 2, wait=True)
        with cairn.restore(tmp_path) as found:
            save(run, 3, wait=True)
            assert (found.path / "state").read_text() == "step 2"


def test_the_latest_can_be_read_beside_a_job_that_saves_often(tmp_path, script):
    code = """
        with cairn.Run(store, "job", keep_last=1) as run:
            for step in range(100_000):
                with run.save(step, wait=True) as path:
                    (path / "state").write_text(str(step))
                print(step)
                time.sleep(0.15)
    """
    with pytest.raises(cairn.CheckpointNotFoundError), cairn.restore(tmp_path, run="job"):
        pass
    script(tmp_path, code).stdout.readline()
    for _ in range(3):
        with cairn.restore(tmp_path, run="job") as found:
            assert (found.path / "state").read_text() == str(found.step)


def test_a_killed_reader_holds_no_room_in_the_store(tmp_path, script, monkeypatch):
    store = tmp_path / "store"
    with cairn.Run(store, "job") as run, run.save(1) as path:
        (path / "weights").write_bytes(bytes(2 << 20))
    # Links cannot reach this, so the reader's directory lies in the store.
    monkeypatch.setenv("CAIRN_STAGING_DIR", "/dev/shm")
    reader = script(store, "with cairn.restore(store) as found:\n print(found.path)\n time.sleep(100)")
    assert "_readers" in reader.stdout.readline()
    java = java_of(reader.pid)
    os.killpg(reader.pid, signal.SIGKILL)
    eventually(lambda: not os.path.exists(f"/proc/{java}"))
    with cairn.Run(store, "job"):
        assert not (store / "_readers").exists()


def test_the_last_save_works_wherever_ctrl_c_lands(tmp_path, script):
    code = """
        from cairn._child import Child
        def interrupt_at(count):
            def trace(frame, event, argument):
                nonlocal count
                frame.f_trace_opcodes = True
                if frame.f_code.co_filename == Child.call.__code__.co_filename:
                    count -= 1
                    if count == 0:
                        raise KeyboardInterrupt
                    return trace
            sys.settrace(trace)
        with cairn.Run(store, "job") as run:
            for count in range(1, 10_000):
                try:
                    interrupt_at(count)
                    run.wait()
                    break
                except KeyboardInterrupt:
                    pass
                finally:
                    sys.settrace(None)
            with run.save(count) as path:
                (path / "state").touch()
    """
    assert script(tmp_path, code).wait() == 0
    assert steps(cairn.list_checkpoints(tmp_path))[0] > 100


def test_a_stopped_child_is_continued(tmp_path):
    with cairn.Run(tmp_path, "job") as run:
        os.kill(java_of(os.getpid()), signal.SIGSTOP)
        save(run, 1, labels={str(key): "x" * 10_000 for key in range(20)})
        assert steps(run.checkpoints()) == [1]


def test_the_wait_for_a_child_that_stays_silent_is_logged_and_ends_with_the_grace(tmp_path, script):
    code = """
        import datetime, logging
        class Preempt(logging.Handler):
            def emit(self, record):
                print(record.getMessage())
                os.kill(os.getpid(), signal.SIGUSR1)
        logging.getLogger("cairn").addHandler(Preempt())
        # A frozen process does not react to SIGCONT.
        signal.SIGCONT = signal.SIGSTOP
        try:
            with cairn.Run(store, "job", stop_on=signal.SIGUSR1, grace=datetime.timedelta(seconds=1)) as run:
                os.kill(run._child._process.pid, signal.SIGSTOP)
                with run.save(1):
                    pass
        except cairn.JavaProcessError as error:
            print(error)
    """
    said = script(tmp_path, code).communicate(timeout=120)[0]
    assert "may have been stopped" in said
    assert "no sign of life" in said
