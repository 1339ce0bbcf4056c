"""One job's series of checkpoints."""

import atexit
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, SupportsFloat

from cairn._checkpoint import Checkpoint, Restored, fields
from cairn._child import Child
from cairn._errors import JavaProcessError
from cairn._preemption import Notice

Store = str | os.PathLike[str]


class Run:
    """One job's ordered series of checkpoints, which goes on across restarts.

    Opening a run takes it over: an earlier process that is still alive gets `StaleWriterError` at its
    next save. To look without taking over, use `list_checkpoints`. Use a run from one thread at a time.

    Args:
        store: A path, an `s3://` or `gs://` URI, or a configuration file.
        name: 1 to 100 letters, digits, dots, underscores or hyphens.
        keep_last: Keep this many of the newest checkpoints. With no `keep_` argument, all are kept,
            unless a configuration file has a policy.
        keep_best: Also keep this many with the best `metric`, which is the lowest or highest by `mode`.
        keep_every: Also keep those whose step is a multiple of this.
        mirror: A second store, which gets a copy of each checkpoint in the background.
        tolerate_outages: Train on while the store fails, until the last commit is this old.
        must_resume: Make it an error to find no checkpoint, as when a volume is not mounted.
        skip_diverged: Have `resume` pass over checkpoints that were saved with `diverged=True`.
        stop_on: Signals that set `preempted`, and no longer end the process. Needs the main thread.
        grace: For how long after such a signal the run waits for a failing store. The default is 90 s.
        rank: With `world_size`, this process's place. The default comes from the launcher's variables.
        rank_timeout: How long one rank waits for another. The default is 10 minutes.
    """

    def __init__(
        self,
        store: Store,
        name: str,
        *,
        keep_last: int | None = None,
        keep_best: int | None = None,
        metric: str | None = None,
        mode: Literal["min", "max"] | None = None,
        keep_every: int | None = None,
        mirror: Store | None = None,
        tolerate_outages: timedelta | None = None,
        must_resume: bool = False,
        skip_diverged: bool = False,
        stop_on: Iterable[int] = (),
        grace: timedelta | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        rank_timeout: timedelta | None = None,
    ) -> None:
        _together(keep_best=keep_best, metric=metric, mode=mode)
        _together(rank=rank, world_size=world_size)
        if mode not in (None, "min", "max"):
            raise ValueError(f"mode must be 'min' or 'max', but is {mode!r}")
        settings = {
            "store": os.fspath(store),
            "name": name,
            "metric": metric,
            "mode": mode,
            "mirror": None if mirror is None else os.fspath(mirror),
            "must_resume": bool(must_resume),
            "skip_diverged": bool(skip_diverged),
            **_whole(keep_last=keep_last, keep_best=keep_best, keep_every=keep_every, rank=rank, world_size=world_size),
            **_seconds(tolerate_outages=tolerate_outages, grace=grace, rank_timeout=rank_timeout),
        }
        with ExitStack() as resources:
            self._child = resources.enter_context(closing(Child()))
            self._notice = resources.enter_context(closing(Notice(stop_on, self._child.give_notice)))
            place = self._call("open", **settings)
            self._resources = resources.pop_all()
        self.name = name
        self.rank: int = place[0]
        self.world_size: int = place[1]
        atexit.register(self.close)

    def _call(self, call: str, /, **arguments: object) -> Any:
        return self._child.call(call, preempted=self.preempted, **arguments)

    @contextmanager
    def resume(self, checkpoint: str | None = None, *, all_ranks: bool = True) -> Iterator[Restored | None]:
        """Gives the newest checkpoint that is whole, or None only if the run really has none.

        Args:
            checkpoint: The id of any checkpoint in the store, to roll back to or to branch from.
            all_ranks: Every rank makes this call, and gets the same checkpoint. False is for the chief alone.
        """
        found = self._call("resume", checkpoint=checkpoint, all_ranks=bool(all_ranks))
        try:
            yield None if found is None else Restored(**fields(found[0]), path=Path(found[1]))
        finally:
            self._tidy("release")

    @contextmanager
    def save(
        self,
        step: int,
        *,
        metrics: Mapping[str, SupportsFloat] | None = None,
        labels: Mapping[str, object] | None = None,
        all_ranks: bool = False,
        diverged: bool = False,
        wait: bool = False,
    ) -> Iterator[Path]:
        """Gives an empty directory, whose files become a checkpoint unless the block raises.

        They are committed in the background. The next save, `wait` or `close` raises a failure of that.

        Args:
            all_ranks: Every rank makes this call, and adds its files. Otherwise only the chief's count.
            diverged: Marks weights that are not finite. Retention then keeps an earlier checkpoint too.
            wait: End the block only when the checkpoint is committed.
        """
        path = self._call(
            "begin",
            step=operator.index(step),
            metrics={name: float(value) for name, value in (metrics or {}).items()},
            labels={name: str(value) for name, value in (labels or {}).items()},
            all_ranks=bool(all_ranks),
            diverged=bool(diverged),
            wait=bool(wait),
        )
        try:
            yield Path(path)
        except BaseException:
            self._tidy("abort")
            raise
        self._call("commit")

    def _tidy(self, call: str) -> None:
        # Neither a fork that leaves the block, nor a dead child, may hide what the block raised.
        if self._child.is_open:
            with suppress(JavaProcessError):
                self._call(call)

    def wait(self, *, mirror: bool = False) -> Checkpoint | None:
        """Waits for the saves so far, and if asked for the mirror. Returns this process's last commit."""
        return next(iter(_checkpoints(self._call("wait", mirror=bool(mirror)))), None)

    def checkpoints(self) -> list[Checkpoint]:
        """Waits for the saves so far, and lists the run's checkpoints, oldest first."""
        return _checkpoints(self._call("list"))

    def history(self) -> list[Checkpoint]:
        """Lists every commit that the run made, those that were deleted too."""
        return _checkpoints(self._call("list", history=True))

    def pin(self, checkpoint: str) -> None:
        """Protects a checkpoint from every retention policy."""
        self._call("pin", checkpoint=checkpoint)

    def unpin(self, checkpoint: str) -> None:
        self._call("unpin", checkpoint=checkpoint)

    def add_metric(self, checkpoint: str, name: str, value: SupportsFloat) -> None:
        """Adds a metric that was measured after the save."""
        self._call("add_metric", checkpoint=checkpoint, name=name, value=float(value))

    @property
    def preempted(self) -> bool:
        """Whether this process has had one of the `stop_on` signals."""
        return self._notice.given

    def should_stop(self) -> bool:
        """Returns whether any rank is preempted. Call it on every rank after every step.

        All ranks get True at the same step. They compare through the store, every one to five seconds.
        """
        return self.preempted if self.world_size == 1 else bool(self._call("should_stop"))

    def close(self) -> None:
        """Waits for the last save and for the mirror, and raises their failure."""
        atexit.unregister(self.close)
        with self._resources:
            if self._child.is_open:
                self._call("close")

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with suppress(JavaProcessError) if isinstance(error, JavaProcessError) else ExitStack():
            self.close()


def list_checkpoints(store: Store, run: str | None = None) -> list[Checkpoint]:
    """Lists the checkpoints of a store or of one run, oldest first. A job that is running is not disturbed."""
    with closing(Child()) as child:
        return _checkpoints(child.call("ls", store=os.fspath(store), name=run))


def _checkpoints(listing: list[dict[str, Any]]) -> list[Checkpoint]:
    return [Checkpoint(**fields(metadata)) for metadata in listing]


def _together(**arguments: object) -> None:
    missing = [name for name, value in arguments.items() if value is None]
    if 0 < len(missing) < len(arguments):
        raise ValueError(f"Give {', '.join(arguments)} together. Missing: {', '.join(missing)}")


def _whole(**arguments: int | None) -> dict[str, int]:
    for name, value in arguments.items():
        if value is not None and not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be a whole number, but is {value!r}")
    return {name: operator.index(value) for name, value in arguments.items() if value is not None}


def _seconds(**arguments: timedelta | None) -> dict[str, float]:
    for name, value in arguments.items():
        if not isinstance(value, timedelta | None):
            raise TypeError(f"{name} must be a timedelta, but is {value!r}")
    return {name: value.total_seconds() for name, value in arguments.items() if value is not None}
