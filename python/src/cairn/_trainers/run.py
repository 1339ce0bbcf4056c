"""The run behind a trainer."""

import inspect
import logging
import math
import os
import re
import signal
import sys
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from cairn._arguments import Location, description
from cairn._checkpoint import Checkpoint
from cairn._preemption import EXIT_PREEMPTED
from cairn._run import Run
from cairn._store import list_checkpoints
from cairn._trainers.held import HeldFiles, make_room
from cairn.torch import _ranks, _tensors
from cairn.torch._memory import SharedMemory
from cairn.torch._snapshots import gpu_of

# With one, damage to the newest checkpoint would cost the whole run.
_LEAST_KEPT = 2

# The label of the best checkpoint of before Cairn. A job that has stored only that must not go on from it.
ONLY_BEST = {"earlier": "best"}

# The limits of a checkpoint's metrics.
_MOST_METRICS = 1000
_LONGEST_NAME = 256

_log = logging.getLogger("cairn")


class Best(NamedTuple):
    """The checkpoints that a trainer ranks by a metric."""

    metric: str
    mode: str
    most: int

    def rank(self, checkpoint: Checkpoint) -> tuple[float, int] | None:
        """Sorts the best first, and among equals the earliest."""
        value = checkpoint.metrics.get(self.metric, math.nan)
        return None if math.isnan(value) else (value if self.mode == "min" else -value, checkpoint.step or 0)


def signals_of(options: Mapping[str, Any], *more: int) -> frozenset[int]:
    """Only the main thread can handle signals."""
    usual = [signal.SIGTERM, signal.SIGUSR1, *more] if threading.current_thread() is threading.main_thread() else []
    given = options.get("stop_on", usual)
    return frozenset({given} if isinstance(given, int) else given)


def check_options(store: Location, options: Mapping[str, Any]) -> None:
    """Names a misspelt option before the trainer has started its other ranks."""
    os.fspath(store)
    known = list(inspect.signature(Run).parameters)[2:]
    for option in options.keys() - set(known):
        raise TypeError(f"Cairn has no option {option}. It has {', '.join(known)}")


class TrainerRun(Run):
    """Stores what a trainer's own code saves. Every rank makes every call."""

    def __init__(
        self,
        store: Location,
        name: str,
        options: Mapping[str, Any],
        *,
        framework: str,
        place: tuple[int, int],
        last: int | None,
        best: Sequence[Best],
    ) -> None:
        """`place` is the trainer's rank and world size. `last` applies unless the options or a file have a policy."""
        self._framework, self.best = framework, best
        self._last = last and max(last, _LEAST_KEPT)
        self.stores = [each for each in (store, options.get("mirror")) if each is not None]
        self._finds_divergence = options.get("skip_diverged", True)
        if (given := (options.get("rank"), options.get("world_size"))) not in ((None, None), place):
            raise ValueError(f"rank and world_size are {given}, but the trainer's are {place}. Leave them out")
        own: dict[str, Any] = {"stop_on": signals_of(options), "rank": place[0], "world_size": place[1]}
        super().__init__(store, name, **{**options, **own})
        self._slots = SharedMemory(), SharedMemory()
        for slot in self._slots:
            self._resources.callback(slot.close)
        _ranks.join(self)

    def _open(self, settings: Mapping[str, object]) -> Any:
        best = [{"metric": each.metric, "mode": each.mode, "count": each.most} for each in self.best]
        return super()._open({**settings, "trainer_last": self._last, "trainer_best": best})

    @property
    def signals(self) -> frozenset[int]:
        return self._notice.signals

    @property
    def received(self) -> set[int]:
        return self._notice.received

    def gather(self, value: object) -> list[Any]:
        return _ranks.gather(self, value)

    def must_stop(self, *, last_chance: bool = False) -> bool:
        """The ranks compare only every few seconds, unless this is the last chance."""
        if any(self.gather(self.preempted)) if last_chance else self.should_stop():
            # When the first rank exits, its launcher sends SIGTERM to the others.
            self._notice.given = True
            return True
        return False

    def expect(self, tensors: Iterable[object]) -> None:
        """Has the memory for these tensors prepared, before the first save needs it."""
        held = [each for each in tensors if isinstance(each, Tensor) and not _tensors.is_sliced(each)]
        size = sum(each.nbytes for each in {_tensors.identity(each): each for each in held}.values())
        make_room(self._slots[0], size, gpu_of(held), self._call("free_memory"))

    def measured(self, step: int, metrics: Mapping[str, object]) -> None:
        """Adds an evaluation to the history, whether or not a save follows."""
        if self.rank == 0:
            self.record(step, _numbers(metrics, [each.metric for each in self.best]))

    def save_files(
        self,
        step: int,
        write: Callable[[HeldFiles], Iterable[Path]],
        *,
        metrics: Mapping[str, object],
        weights: Iterable[Tensor] = (),
        labels: Mapping[str, object] | None = None,
        wait: bool,
    ) -> None:
        """`write` makes the files, and returns any further directories that have some. It may use collectives."""
        request = description(step, _numbers(metrics, [each.metric for each in self.best]), labels)
        begun = self._call("begin_files")
        memory = self._slots[begun["slot"]] if begun["slot"] >= 0 else None
        files = HeldFiles(Path(begun["directory"]), memory, begun["free"])
        directories = [*write(files), files.directory]
        diverged = self._finds_divergence and not _are_finite(weights)
        if len(directories) > 1:
            # Other ranks may still be writing there.
            self.gather(None)
        written = {
            path.relative_to(directory).as_posix(): path.absolute()
            for directory in directories
            for path in directory.rglob("*")
            if path.is_file()
        }
        own = self._share({*written, *files.held})
        held = [file for name, file in files.held.items() if name in own]
        written = {name: path for name, path in written.items() if name in own and name not in files.held}
        self._call(
            "save_files",
            **request,
            **(memory.describe() if memory else {}),
            slot=begun["slot"],
            held=held,
            written={name: str(path) for name, path in written.items()},
            bytes=sum(file["end"] - file["start"] for file in held) + sum(map(os.path.getsize, written.values())),
            framework=self._framework,
            diverged=diverged,
            wait=wait,
        )
        self._child.raise_unheard()

    def _share(self, names: set[str]) -> set[str]:
        """Several ranks may see a file. It is left to the first of them, or if it is DCP's, to its writer."""
        everyone = [set(each) for each in self.gather(sorted(names))]

        def owner(name: str) -> int:
            ranks = [rank for rank, theirs in enumerate(everyone) if name in theirs]
            writer = re.search(r"__(\d+)_\d+\.distcp$", name)
            return int(writer[1]) if writer and int(writer[1]) in ranks else ranks[0]

        return {name for name in names if owner(name) == self.rank}

    def stored(self) -> list[tuple[Location, Checkpoint]]:
        """Lists the checkpoints of both stores, oldest first. A copy in the mirror comes before its original."""
        found = [(self.stores[0], each) for each in self.checkpoints()]
        for mirror in self.stores[1:]:
            with suppress(OSError):
                found[:0] = [(mirror, each) for each in list_checkpoints(mirror, self.name)]
        return sorted(found, key=lambda pair: pair[1].created_at)

    def is_new(self) -> bool:
        """Whether the run has never had a checkpoint to go on from."""

        def counts(checkpoint: Checkpoint) -> bool:
            return not checkpoint.labels.items() >= ONLY_BEST.items()

        if self.gather(self.rank == 0 and any(map(counts, self.checkpoints() or self.history())))[0]:
            return False
        return not self.gather(self.rank == 0 and any(counts(each) for _, each in self.stored()))[0]

    def spare(self, earlier: Iterable[Best]) -> None:
        """Pins the best by a metric that an earlier start has ranked by, and this one does not."""
        for best in earlier if self.rank == 0 else ():
            if all(best[:2] != other[:2] for other in self.best):
                ranked = [(rank, each.id) for each in self.checkpoints() if (rank := best.rank(each))]
                for _, checkpoint in sorted(ranked)[:1]:
                    self.pin(checkpoint)
                    _log.warning(
                        "The job no longer ranks by %s, so its best by that is pinned: %s", best.metric, checkpoint
                    )

    def exit_preempted(self, step: int) -> NoReturn:
        if self.rank == 0:
            _log.warning("Saved step %d on a signal. Exiting with %d", step, EXIT_PREEMPTED)
        sys.exit(EXIT_PREEMPTED)


def _numbers(metrics: Mapping[str, object], first: Sequence[str]) -> dict[str, float]:
    """A trainer may log anything, and that must not cost a checkpoint."""
    numbers: dict[str, float] = {}
    for name in sorted(metrics, key=lambda name: name not in first):
        value: Any = metrics[name]
        if 0 < len(name) <= _LONGEST_NAME and len(numbers) < _MOST_METRICS and not isinstance(value, str):
            with suppress(TypeError, ValueError, RuntimeError):
                numbers[name] = float(value.item() if hasattr(value, "item") else value)
    return numbers


@torch.no_grad()
def _are_finite(weights: Iterable[Tensor]) -> bool:
    """A sum is finite only if its terms are, and takes one read on the weights' own device."""
    own = (_tensors.local(each) for each in weights if each.requires_grad and each.is_floating_point())
    sums = [each.sum(dtype=torch.float32 if each.dtype == torch.float16 else None) for each in own]
    return not sums or bool(torch.stack([each.isfinite().to(sums[0].device) for each in sums]).all())
