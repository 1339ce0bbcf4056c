"""Notice that the job is about to be killed."""

import multiprocessing.util
import os
import signal
import threading
from collections.abc import Callable, Iterable
from typing import Any

EXIT_PREEMPTED = 75
"""The exit status for "run me again". Exit 0 would tell the scheduler that the job is complete."""

_spawn = multiprocessing.util.spawnv_passfds
_blocked_in_workers: set[int] = set()


def _spawn_shielded(*arguments: Any) -> int:
    """Slurm warns every process of a job. A loader's spawned workers inherit no handler, but they do inherit a mask."""
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, _blocked_in_workers)
    try:
        return _spawn(*arguments)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


class Notice:
    """Handles some signals, by setting a flag and calling back."""

    def __init__(self, signals: int | Iterable[int], callback: Callable[[], None]) -> None:
        self.given = self._is_closed = False
        self.received: set[int] = set()
        self._callback = callback
        self.signals = frozenset({signals} if isinstance(signals, int) else signals)
        self._earlier = {number: signal.signal(number, self._handle) for number in self.signals}
        if warnings := self.signals & {signal.SIGUSR1, signal.SIGUSR2}:
            # This process may itself have been spawned so.
            signal.pthread_sigmask(signal.SIG_UNBLOCK, warnings)
            _blocked_in_workers.update(warnings)
            multiprocessing.util.spawnv_passfds = _spawn_shielded  # type: ignore[assignment]
        if signal.SIGTERM in self._earlier:
            os.register_at_fork(after_in_child=self._after_fork)

    def _handle(self, number: int, frame: object) -> None:
        if self._is_closed:
            self._restore(number)
            signal.raise_signal(number)
            return
        self.given = True
        self.received.add(number)
        self._callback()

    def _after_fork(self) -> None:
        # multiprocessing ends its workers with SIGTERM, and waits for them.
        if signal.getsignal(signal.SIGTERM) == self._handle:
            self._restore(signal.SIGTERM)

    def _restore(self, number: int) -> None:
        signal.signal(number, self._earlier[number] or signal.SIG_DFL)

    def close(self) -> None:
        """A signal often comes twice, and the second must not kill a script that is about to exit."""
        if not self.given:
            self._is_closed = True
            # Another thread cannot restore a handler, so the next signal does.
            for number in self._earlier if threading.current_thread() is threading.main_thread() else ():
                self._restore(number)
