"""What happens when the script or its child is signalled or dies."""

import os
import signal
import subprocess
import sys

import pytest

import cairn
from conftest import eventually, has_ended, java_of


def test_a_killed_script_commits_nothing_and_its_child_ends_although_a_fork_holds_the_pipes(store, script):
    process = script(
        store,
        """
        import ctypes
        with cairn.Run(store, "job") as run:
            with run.save(1, wait=True) as path:
                (path / "state").touch()
            with run.save(2) as path:
                (path / "state").write_text("half")
                if ctypes.PyDLL(None).fork():  # which runs none of Python's hooks
                    print("ready")
                time.sleep(600)
        """,
    )
    assert process.stdout.readline() == "ready\n"
    java = java_of(process.pid)
    process.kill()
    eventually(lambda: has_ended(java))
    assert [each.step for each in cairn.list_checkpoints(store)] == [1]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2, signal.SIGINT])
def test_a_signal_to_every_process_leaves_time_for_the_last_save(tmp_path, script, number):
    process = script(
        tmp_path,
        f"""
        with cairn.Run(store, "job", stop_on=[{number}]) as run:
            print("ready")
            while not run.should_stop():
                time.sleep(0.01)
            time.sleep(0.5)
            with run.save(7) as path:
                (path / "state").touch()
        sys.exit(cairn.EXIT_PREEMPTED)
        """,
    )
    assert process.stdout.readline() == "ready\n"
    os.kill(java_of(process.pid), number)
    os.killpg(process.pid, number)
    assert process.wait() == 75
    assert [each.step for each in cairn.list_checkpoints(tmp_path)] == [7]


def test_ranks_stop_at_one_step_when_one_is_signalled(tmp_path, script):
    code = """
        with cairn.Run(store, "job", rank=RANK, world_size=2, stop_on=[signal.SIGUSR1]) as run:
            for step in range(10_000):
                if (step, run.rank) == (20, 1):
                    signal.raise_signal(signal.SIGUSR1)
                if run.should_stop():
                    break
                time.sleep(0.01)
            print(step)
        """
    ranks = [script(tmp_path, code.replace("RANK", rank)) for rank in "01"]
    first, second = (int(rank.stdout.read()) for rank in ranks)
    assert 20 <= first == second < 9_999


def test_forks_neither_use_nor_close_the_run_and_an_exit_finishes_its_save(tmp_path, script):
    process = script(
        tmp_path,
        """
        import multiprocessing
        run = cairn.Run(store, "job", stop_on=[signal.SIGTERM])
        with run.save(1) as path:
            if os.fork() == 0:
                try:
                    run.checkpoints()
                except RuntimeError as error:
                    print(error)
                sys.exit()
            os.wait()
            worker = multiprocessing.get_context("fork").Process(target=time.sleep, args=[60])
            worker.start()
            time.sleep(0.5)
            worker.terminate()
            worker.join()
            print(worker.exitcode, run.preempted)
            (path / "state").touch()
        """,
    )
    refusal, worker = process.stdout.read().splitlines()
    assert "fork" in refusal
    assert worker == "-15 False"
    assert [each.step for each in cairn.list_checkpoints(tmp_path)] == [1]


def test_the_death_of_the_child_is_named(tmp_path):
    with pytest.raises(cairn.JavaProcessError, match="killed by signal 9"), cairn.Run(tmp_path, "job") as run:  # noqa: SIM117
        with run.save(1):
            os.kill(java_of(os.getpid()), signal.SIGKILL)
    assert cairn.list_checkpoints(tmp_path) == []


def test_missing_java_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(cairn.JavaProcessError, match="JAVA_HOME"):
        cairn.Run(tmp_path, "job")
    monkeypatch.delenv("JAVA_HOME")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(cairn.JavaProcessError, match="no java on the PATH"):
        cairn.Run(tmp_path, "job")


FAILING_SAVE = """
        run = cairn.Run(store, "job")
        with run.save(1) as path:
            (path / "state").touch()
            os.rename(store + "/_writers", store + "/purged")
        """


def test_a_save_that_fails_at_the_exit_fails_the_script(tmp_path, script):
    assert script(tmp_path, FAILING_SAVE).wait() == 1


def test_a_failure_outlives_ctrl_c_and_a_handler_cannot_deadlock(tmp_path, script):
    process = script(
        tmp_path,
        FAILING_SAVE
        + """
        signal.signal(signal.SIGALRM, lambda *_: run.checkpoints())
        java = int(open(f"/proc/self/task/{os.getpid()}/children").read())
        os.kill(java, signal.SIGSTOP)
        signal.alarm(1)
        for _ in range(2):
            try:
                run.wait()
            except Exception as error:
                print(error)
            os.kill(java, signal.SIGCONT)
        """,
    )
    refusal, failure = process.stdout.read().splitlines()
    assert "signal handler" in refusal
    assert "claim" in failure


def test_a_run_that_is_no_longer_referenced_commits_and_ends_its_child(tmp_path, script):
    process = script(
        tmp_path,
        """
        import gc
        from conftest import children, save
        for step in 1, 2:
            run = cairn.Run(store, "job", stop_on=signal.SIGTERM)
            save(run, step)
            if step == 2:
                run.cycle = run
            del run
            gc.collect()
            print(children(os.getpid()), signal.getsignal(signal.SIGTERM).name)
        """,
    )
    assert process.stdout.read() == "[] SIG_DFL\n" * 2
    assert [each.step for each in cairn.list_checkpoints(tmp_path)] == [1, 2]


def test_the_childs_heap_is_bounded_unless_the_user_says_otherwise(tmp_path, monkeypatch):
    for options, heap in ("", 1 << 30), ("-Xmx2g", 2 << 30):
        monkeypatch.setenv("JAVA_OPTS", f"{options} -Xlog:gc+init:file={tmp_path}/log")
        cairn.Run(tmp_path / "store", "job").close()
        assert f"Heap Max Capacity: {heap >> 30}G" in (tmp_path / "log").read_text()


def test_the_package_is_imported_without_what_windows_lacks():
    code = """
import multiprocessing.util, os, select, signal, subprocess, sys, tempfile
del os.register_at_fork, os.fork, select.poll, select.PIPE_BUF, signal.SIGUSR1, signal.SIGUSR2, signal.SIGKILL
del signal.pthread_sigmask
sys.platform = "win32"
import cairn
cairn.Run("store", "job")
"""
    assert (
        "run the script in WSL" in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )
