"""Reads a store without opening a run, so that a job that is running is not disturbed."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Literal

from cairn._arguments import Store, check_mode, together
from cairn._checkpoint import Checkpoint, Restored, listing, restored
from cairn._child import Child


def list_checkpoints(store: Store, run: str | None = None) -> list[Checkpoint]:
    """Lists the checkpoints of a store or of one run, oldest first."""
    with closing(Child()) as child:
        return listing(child.call("ls", store=os.fspath(store), name=run))


@contextmanager
def restore(
    store: Store,
    checkpoint: str | int = "latest",
    *,
    run: str | None = None,
    metric: str | None = None,
    mode: Literal["min", "max"] | None = None,
) -> Iterator[Restored]:
    """Gives one checkpoint's verified files, with no fallback.

    Args:
        checkpoint: An id, a step, "latest", or "best" with `metric` and `mode`.
        run: The run in which to look, if the store has several.
    """
    together(metric=metric, mode=mode)
    check_mode(mode)
    with closing(Child()) as child:
        choice = {"checkpoint": str(checkpoint), "name": run, "metric": metric, "mode": mode}
        yield restored(child.call("restore", store=os.fspath(store), **choice))
        if child.is_open:
            child.call("close")
