"""Files that another thread is still writing when a save's block ends."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Protocol


class Pending(Protocol):
    """A future, such as the one that DCP's `async_save` returns."""

    def result(self) -> object: ...


def has_link(directory: Path) -> bool:
    """A link's target may change as soon as the script goes on."""
    try:
        return any(path.is_symlink() or (path.is_file() and path.stat().st_nlink > 1) for path in directory.rglob("*"))
    except FileNotFoundError:
        return True


class Finisher:
    """Ends a save on a thread of its own, and keeps a failure until the script has heard of it."""

    def __init__(self, finish: Callable[[], None]) -> None:
        self._failure: BaseException | None = None
        self._thread = threading.Thread(target=self._run, args=(finish,), name="cairn-save")
        self._thread.start()

    def _run(self, finish: Callable[[], None]) -> None:
        try:
            finish()
        except BaseException as failure:  # DCP's CheckpointException is no Exception.
            self._failure = failure

    def join(self) -> None:
        # This thread closes the run if it has held the last reference to it.
        if self._thread is not threading.current_thread():
            self._thread.join()
        failure, self._failure = self._failure, None
        if failure:
            raise failure
