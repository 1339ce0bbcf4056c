"""Starts jobs as forks of a process that has imported the frameworks, which saves seconds at each start."""

import multiprocessing
import os
import runpy
import signal
import sys
from contextlib import suppress

from conftest import free_port

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["preloaded"])


def _run(script, arguments, variables, log):
    os.setsid()
    os.environ.update(variables)
    if log:
        for stream in 1, 2:
            os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
    # As in a new process.
    sys.modules["torch"].seed(), sys.modules["numpy"].random.seed()
    multiprocessing.set_start_method("fork", force=True)
    sys.argv, sys.path[:0] = [script, *arguments], [os.path.dirname(script)]
    runpy.run_path(script, run_name="__main__")


class Ranks:
    """One start of a script, with the variables that torchrun would set."""

    def __init__(self, count, script, *arguments, log=None):
        shared = {
            "WORLD_SIZE": count,
            "LOCAL_WORLD_SIZE": count,
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": free_port(),
        }
        self.processes = []
        for rank in range(count):
            variables = shared | {"RANK": rank, "LOCAL_RANK": rank} if count > 1 else {}
            given = str(script), list(map(str, arguments)), {name: str(value) for name, value in variables.items()}, log
            self.processes.append(_CONTEXT.Process(target=_run, args=given))
            self.processes[-1].start()

    def is_alive(self):
        return all(each.is_alive() for each in self.processes)

    def wait(self):
        """Returns the exit statuses."""
        for each in self.processes:
            each.join(300)
        statuses = [each.exitcode for each in self.processes]
        self.kill()
        return statuses

    def kill(self):
        for each in self.processes:
            with suppress(ProcessLookupError):
                os.killpg(each.pid, signal.SIGKILL)
            each.kill()
            each.join()
