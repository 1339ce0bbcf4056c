"""Keeps a loader's workers alive through a preemption notice, which torchrun and Slurm send to them too."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any, NamedTuple


class Shielded(NamedTuple):
    """A `worker_init_fn`. A loader ends its own workers with SIGTERM, so that one must still work."""

    signals: frozenset[int]
    own: Callable[[int], object] | None

    def __call__(self, worker: int) -> None:
        if self.signals and sys.platform == "linux":
            signal.pthread_sigmask(signal.SIG_BLOCK, self.signals)
            threading.Thread(target=self._heed_only_the_script, name="cairn-signals", daemon=True).start()
        if self.own:
            self.own(worker)

    def _heed_only_the_script(self) -> None:
        script = multiprocessing.parent_process()
        while True:
            sent = signal.sigwaitinfo(self.signals)
            if script and (sent.si_signo, sent.si_pid) == (signal.SIGTERM, script.pid):
                os._exit(0)


def shield(loader: object, signals: frozenset[int]) -> None:
    """Changes a loader, or the one that Accelerate has wrapped, for the workers that it starts from now on."""
    inner: Any = getattr(loader, "base_dataloader", loader)
    if getattr(inner, "num_workers", 0) and not isinstance(getattr(inner, "worker_init_fn", None), Shielded):
        inner.worker_init_fn = Shielded(signals, getattr(inner, "worker_init_fn", None))
