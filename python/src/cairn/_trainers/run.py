"""The run behind a trainer."""

import inspect
import logging
import os
import re
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cairn._arguments import Store, description
from cairn._checkpoint import Checkpoint, Restored
from cairn._errors import CheckpointNotFoundError, CorruptCheckpointError
from cairn._reading import list_checkpoints, restore
from cairn._run import Run
from cairn._trainers.held import HeldFiles, make_room
from cairn.torch import _ranks, _tensors
from cairn.torch._memory import SharedMemory
from cairn.torch._snapshots import gpu_of

# With one, damage to the newest checkpoint would cost the whole run.
_LEAST_KEPT = 2

# The limits of a checkpoint's metrics.
_MOST_METRICS = 1000
_LONGEST_NAME = 256

_log = logging.getLogger("cairn")


class Best(NamedTuple):
    """The checkpoints that a trainer ranks by a metric."""

    metric: str
    mode: str
    most: int


def check_options(store: Store, name: str, options: Mapping[str, Any]) -> None:
    """Names a misspelt option before the trainer has started its other ranks."""
    os.fspath(store)
    inspect.signature(Run).bind(store, name, **options)


class TrainerRun(Run):
    """Stores what a trainer's own code saves. Every rank makes every call."""

    def __init__(
        self,
        store: Store,
        name: str,
        options: Mapping[str, Any],
        *,
        framework: str,
        place: tuple[int, int],
        last: int | None,
        best: Sequence[Best],
    ) -> None:
        """`place` is the trainer's rank and world size. `last` applies unless the options or a file have a policy."""
        self._framework, self._best = framework, best
        self._last = last and max(last, _LEAST_KEPT)
        self._stores = [each for each in (store, options.get("mirror")) if each is not None]
        self._finds_divergence = options.get("skip_diverged", True)
        if (given := (options.get("rank"), options.get("world_size"))) not in ((None, None), place):
            raise ValueError(f"rank and world_size are {given}, but the trainer's are {place}. Leave them out")
        signals = (signal.SIGTERM, signal.SIGUSR1) if threading.current_thread() is threading.main_thread() else ()
        super().__init__(store, name, **{"stop_on": signals, **options, "rank": place[0], "world_size": place[1]})
        self._slots = SharedMemory(), SharedMemory()
        for slot in self._slots:
            self._resources.callback(slot.close)
        _ranks.join(self)

    def _open(self, settings: Mapping[str, object]) -> Any:
        best = [{"metric": each.metric, "mode": each.mode, "count": each.most} for each in self._best]
        return super()._open({**settings, "trainer_last": self._last, "trainer_best": best})

    @property
    def signals(self) -> frozenset[int]:
        return self._notice.signals

    @property
    def received(self) -> set[int]:
        return self._notice.received

    def gather(self, value: object) -> list[Any]:
        return _ranks.gather(self, value)

    def must_stop(self) -> bool:
        if self.should_stop():
            # When the first rank exits, its launcher sends SIGTERM to the others.
            self._notice.given = True
            return True
        return False

    def expect(self, tensors: Iterable[object]) -> None:
        """Has the memory for these tensors prepared, before the first save needs it."""
        held = [each for each in tensors if isinstance(each, Tensor) and not _tensors.is_sliced(each)]
        size = sum(each.nbytes for each in {_tensors.identity(each): each for each in held}.values())
        make_room(self._slots[0], size, gpu_of(held), self._call("free_memory"))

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
        request = description(step, _numbers(metrics, [each.metric for each in self._best]), labels)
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

    @contextmanager
    def fetch(self, step: int | None, best: Best | None) -> Iterator[Restored | None]:
        """Gives the checkpoint of a step. If none is whole, it gives the best, or without `best` the newest."""
        found = [(self._stores[0], each) for each in self.checkpoints()]
        for mirror in self._stores[1:]:
            with suppress(OSError):
                found = [(mirror, each) for each in list_checkpoints(mirror, self.name)] + found
        for store, candidate in _in_order(found, step, best):
            lent = restore(store, candidate.id)
            try:
                restored = lent.__enter__()
            except (CheckpointNotFoundError, CorruptCheckpointError) as error:
                _log.warning("The checkpoint of step %s is passed over: %s", candidate.step, error)
                continue
            try:
                yield restored
            finally:
                lent.__exit__(None, None, None)
            return
        yield None


def _in_order(
    found: list[tuple[Store, Checkpoint]], step: int | None, best: Best | None
) -> list[tuple[Store, Checkpoint]]:
    def rank(pair: tuple[Store, Checkpoint]) -> tuple[bool, float, int]:
        each = pair[1]
        if best is None:
            return each.step != step, -each.created_at.timestamp(), -(each.step or 0)
        return each.step != step, each.metrics[best.metric] * (1 if best.mode == "min" else -1), each.step or 0

    def counts(each: Checkpoint) -> bool:
        value = each.metrics.get(best.metric) if best else 0
        return not each.diverged and value is not None and value == value

    return sorted((pair for pair in reversed(found) if counts(pair[1])), key=rank)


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
