"""Notice that the job is about to be killed."""

import os
import signal
from collections.abc import Callable, Iterable

EXIT_PREEMPTED = 75
"""The exit status for "run me again". Exit 0 would tell the scheduler that the job is complete."""


class Notice:
    """Handles some signals, by setting a flag and calling back."""

    def __init__(self, signals: int | Iterable[int], callback: Callable[[], None]) -> None:
        self.given = False
        self._callback = callback
        self.signals = frozenset({signals} if isinstance(signals, int) else signals)
        self._earlier = {number: signal.signal(number, self._handle) for number in self.signals}
        if signal.SIGTERM in self._earlier:
            os.register_at_fork(after_in_child=self._after_fork)

    def _handle(self, number: int, frame: object) -> None:
        self.given = True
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
            for number in self._earlier:
                self._restore(number)
