"""One job's series of checkpoints."""

import atexit
import functools
import os
import sys
import traceback
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal, NoReturn, SupportsFloat

from cairn._arguments import Location, check_mode, description, number, seconds, together, whole
from cairn._checkpoint import Checkpoint, Restored, id_of, listing, restored
from cairn._child import Answers, Child
from cairn._errors import JavaProcessError
from cairn._group import Group, answers_of
from cairn._late_files import Finisher, Pending, has_link
from cairn._preemption import Notice


class Run:
    """One job's ordered series of checkpoints, which goes on across restarts.

    Opening a run takes it over: an earlier process that is still alive gets `StaleWriterError` at its
    next save. To look without taking over, use `Store`. Use a run from one thread at a time.

    Args:
        store: A path, an `s3://` or `gs://` URI, or a configuration file.
        name: 1 to 100 letters, digits, dots, underscores or hyphens.
        keep_last: Keep this many of the newest checkpoints. With no `keep_` argument, all are kept,
            unless a configuration file has a policy.
        keep_best: Also keep this many with the best `metric`, which is the lowest or highest by `mode`.
        keep_every: Also keep those whose step is a multiple of this.
        keep_awaiting: Also keep this many of the newest that lack `metric`, so that an evaluator has time to add it.
        slim: Keep only the `keep_last` newest whole, which is then 2 by default. Those of `keep_best` and `keep_every`
            lose their optimizer's state, and no resume picks them. With neither of the two, all stay in that way.
        policy: An experiment's file of Determined, whose policy applies. `store` may be the master's file.
        mirror: A second store, which gets a copy of each checkpoint in the background.
        tolerate_outages: Train on while the store fails, until the last commit is this old.
        must_resume: Make it an error to find no checkpoint, as when a volume is not mounted.
        skip_diverged: Whether `resume` passes over checkpoints whose weights are not finite.
        stop_on: Signals that set `preempted`, and no longer end the process. Needs the main thread.
        grace: For how long after such a signal the run waits for a failing store. The default is 90 s.
        rank: With `world_size`, this process's place. The default comes from the launcher's variables.
        rank_timeout: How long one rank waits for another. The default is 10 minutes.
    """

    def __init__(
        self,
        store: Location,
        name: str,
        *,
        keep_last: int | None = None,
        keep_best: int | None = None,
        metric: str | None = None,
        mode: Literal["min", "max"] | None = None,
        keep_every: int | None = None,
        keep_awaiting: int | None = None,
        slim: bool = False,
        policy: Location | None = None,
        mirror: Location | None = None,
        tolerate_outages: timedelta | None = None,
        must_resume: bool = False,
        skip_diverged: bool = True,
        stop_on: int | Iterable[int] = (),
        grace: timedelta | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        rank_timeout: timedelta | None = None,
    ) -> None:
        together(keep_best=keep_best, metric=metric, mode=mode)
        check_mode(mode)
        if keep_awaiting is not None and metric is None:
            raise ValueError("keep_awaiting needs the metric to wait for. Give keep_best, metric and mode too")
        together(rank=rank, world_size=world_size)
        settings = {
            "store": os.fspath(store),
            "name": name,
            "metric": metric,
            "mode": mode,
            "policy": None if policy is None else os.fspath(policy),
            "mirror": None if mirror is None else os.fspath(mirror),
            "must_resume": bool(must_resume),
            "skip_diverged": bool(skip_diverged),
            **whole(keep_last=keep_last, keep_best=keep_best, keep_every=keep_every, rank=rank, world_size=world_size),
            **whole(keep_awaiting=keep_awaiting),
            "slim": bool(slim),
            **seconds(tolerate_outages=tolerate_outages, grace=grace, rank_timeout=rank_timeout),
        }
        self._tolerant = tolerate_outages is not None
        self._rank_timeout = rank_timeout or timedelta(minutes=10)
        self._group: Group | None = None
        self._pending: list[Pending] | None = None
        self._finisher: Finisher | None = None
        with ExitStack() as resources:
            self._child = resources.enter_context(closing(Child(grace)))
            self._notice = resources.enter_context(closing(Notice(stop_on, self._child.give_notice)))
            place = self._open(settings)
            self._resources = resources.pop_all()
        self.name = name
        self.rank: int = place[0]
        self.world_size: int = place[1]
        self._at_exit = functools.partial(_close_at_exit, weakref.ref(self))
        atexit.register(self._at_exit)

    def _open(self, settings: Mapping[str, object]) -> Any:
        return self._call("open", **settings)

    def _call(self, call: str, answers: Answers | None = None, /, **arguments: object) -> Any:
        group = answers_of(self._group)
        return self._child.call(
            call, {**group, **(answers or {})}, preempted=self.preempted, has_group=bool(group), **arguments
        )

    def _call_after_save(self, call: str, answers: Answers | None = None, /, **arguments: object) -> Any:
        self._join()
        return self._call(call, answers, **arguments)

    def _join(self) -> None:
        if self._finisher:
            self._finisher.join()

    @contextmanager
    def resume(self, checkpoint: str | None = None, *, all_ranks: bool = True) -> Iterator[Restored | None]:
        """Gives the newest checkpoint that is whole and finite, or None only if the run really has none.

        Args:
            checkpoint: The id of any checkpoint in the store, to roll back to or to branch from. That commits a
                copy as the run's newest. To only read one, use `restore`.
            all_ranks: Every rank makes this call, and gets the same checkpoint. False is for the chief alone.
        """
        found = self._call_after_save("resume", checkpoint=checkpoint, all_ranks=bool(all_ranks))
        try:
            yield None if found is None else restored(found)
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
            all_ranks: Every rank makes this call, and adds its files. Otherwise only the chief's are stored,
                and it is an error if another rank writes a name that the chief does not.
            diverged: Marks weights that are not finite, so that a resume passes over them. A NaN in a model's
                safetensors files does so by itself.
            wait: End the block only when the checkpoint is committed.
        """
        request = {
            **description(step, metrics, labels),
            "all_ranks": bool(all_ranks),
            "diverged": bool(diverged),
            "wait": bool(wait),
        }
        self._join()
        pending: list[Pending] = []
        try:
            path = Path(self._call("begin", **request))
            self._pending = pending
            yield path
            # Ranks that tolerate outages agree at the commit, which must then keep its place among their calls.
            later = pending and not (wait or (all_ranks and self._tolerant) or has_link(path))
        except BaseException as error:
            # Files that arrived after the save was given up would belong to nothing.
            for future in pending if isinstance(error, Exception) else ():
                with suppress(BaseException):
                    future.result()
            self._tidy("abort")
            raise
        finally:
            self._pending = None
        if later:
            self._finisher = Finisher(lambda: self._commit(pending))
        else:
            self._commit(pending)

    def wait_for(self, future: Pending) -> None:
        """Inside a save's block, has that save commit only when a future is done, and fail if it fails.

        The block does not wait for it. Hand over what `torch.distributed.checkpoint.async_save` returns.
        """
        future = getattr(future, "upload_completion", future)
        if self._pending is None:
            raise RuntimeError("wait_for belongs inside a save's block")
        if not callable(getattr(future, "result", None)):
            raise TypeError(f"wait_for needs a future with a result(), but got {future!r:.300}")
        self._pending.append(future)

    def _commit(self, pending: list[Pending]) -> None:
        try:
            for future in pending:
                future.result()
        except BaseException:
            self._tidy("abort")
            raise
        self._call("commit")
        self._child.raise_unheard()

    def _tidy(self, call: str) -> None:
        # Neither a fork that leaves the block, nor a dead child, may hide what the block raised.
        if self._child.is_open:
            with suppress(JavaProcessError):
                self._call(call)

    def wait(self, *, mirror: bool = False) -> Checkpoint | None:
        """Waits for the saves so far, and if asked for the mirror. Returns this process's last commit."""
        last = listing(self._call_after_save("wait", mirror=bool(mirror)))
        self._child.raise_unheard()
        return last[0] if last else None

    def checkpoints(self) -> list[Checkpoint]:
        """Waits for the saves so far, and lists the run's checkpoints, oldest first."""
        return listing(self._call_after_save("list"))

    def history(self) -> list[Checkpoint]:
        """Lists every commit that the run made, those that were deleted too."""
        return listing(self._call_after_save("list", history=True))

    def record(self, step: int, metrics: Mapping[str, SupportsFloat]) -> None:
        """Adds metrics to the run's history without saving. They are stored with the next commit."""
        self._call("record", **description(step, metrics, None))

    def pin(self, checkpoint: Checkpoint | str) -> None:
        """Protects a checkpoint from every retention policy."""
        self._call("pin", checkpoint=id_of(checkpoint))

    def unpin(self, checkpoint: Checkpoint | str) -> None:
        self._call("unpin", checkpoint=id_of(checkpoint))

    def add_metric(self, checkpoint: Checkpoint | str, name: str, value: SupportsFloat) -> None:
        """Adds a metric that was measured after the save. From another process, use `Store`."""
        self._call("add_metric", checkpoint=id_of(checkpoint), name=name, value=number(name, value))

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
        atexit.unregister(self._at_exit)
        with self._resources:
            if self._child.is_open:
                try:
                    self._join()
                finally:
                    self._call("close")
                self._child.raise_unheard()

    def __del__(self) -> None:
        if hasattr(self, "_at_exit") and self._child.is_open:
            try:
                self.close()
            except Exception as failure:
                atexit.register(_fail, failure)
                raise

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with suppress(JavaProcessError) if isinstance(error, JavaProcessError) else ExitStack():
            self.close()


def _close_at_exit(reference: weakref.ref[Run]) -> None:
    try:
        if run := reference():
            run.close()
    except BaseException as failure:
        _fail(failure)


def _fail(failure: BaseException) -> NoReturn:
    """Python ignores what is raised at exit or in a finalizer, and the scheduler would take the job for a success."""
    traceback.print_exception(failure)
    sys.stdout.flush()
    os._exit(1)
