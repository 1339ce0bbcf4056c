"""Goes through a loader so that any batch can be had again, with the same order and the same augmentation."""

import copy
import itertools
import logging
from collections.abc import Generator, Iterable, Iterator, Sized
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from cairn.torch._random import derive, host_preserved, seed_host
from cairn.torch._workers import Shielded

_END = object()
_log = logging.getLogger("cairn")


class EmptyEpochError(ValueError):
    pass


@dataclass
class Position:
    """Where a job is in its data. `batch` counts the batches of this epoch that it has been given."""

    epoch: int = 0
    batch: int = 0
    seed: int | None = None
    generator_seeds: list[int] = field(default_factory=list)
    # These describe the epoch that has begun.
    length: int | None = None
    first_indices: int | None = None
    # The state of a loader that has one.
    loader: Any = None


class _Seeded:
    """A batch's indices on their way to a worker, which unpickles them just before it loads that batch."""

    def __init__(self, seed: int, indices: object) -> None:
        self._arguments = seed, indices

    def __reduce__(self) -> tuple[Any, ...]:
        return _seed_and_return, self._arguments


def _seed_and_return(seed: int, indices: object) -> object:
    seed_host(seed)
    return indices


class _Indices:
    """Stands in for a loader's sampler. It leaves out what has been had, and seeds each batch by its place."""

    def __init__(self, loader: DataLoader[Any], position: Position, salt: tuple[int, ...]) -> None:
        self._salt = salt
        self._sampler: Any = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        self._in_workers, self._position = loader.num_workers > 0, position

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[object]:
        position = self._position
        epoch, first = derive(position.seed, position.epoch), position.batch
        seed_host(epoch)
        order = iter(self._sampler)
        for number in itertools.count():
            seed_host(derive(epoch, number, "order"))
            if (indices := next(order, _END)) is _END:
                return
            if number == 0:
                self._check_order(derive(indices), first > 0)
            if number >= first:
                seed = derive(epoch, number, *self._salt)
                yield _Seeded(seed, indices) if self._in_workers else _seed_and_return(seed, indices)

    def _check_order(self, first_indices: int, again: bool) -> None:
        if again and self._position.first_indices not in (None, first_indices):
            _log.warning("The sampler's order is not the one that this epoch began with, so the resume is not exact")
        self._position.first_indices = first_indices


def _with(loader: DataLoader[Any], **changes: object) -> DataLoader[Any]:
    """Returns a changed copy. A loader refuses to have these set once it is made."""
    changed = copy.copy(loader)
    vars(changed).update(changes, _iterator=None)
    return changed


def _members(loader: object) -> list[Any]:
    """Returns the loader, its dataset, and its samplers however deep they are wrapped."""
    found = [loader]
    for each in found:
        for name in "batch_sampler", "sampler", "dataset" if each is loader else "sampler":
            if (member := getattr(each, name, None)) is not None and all(member is not other for other in found):
                found.append(member)
    return found


def _needs_its_state(loader: Any) -> bool:
    """torchdata's own state lacks the generators. It is of use only where a dataset or sampler keeps a state too."""
    if not type(loader).__module__.startswith("torchdata.stateful_dataloader"):
        return hasattr(loader, "state_dict")
    samplers = (each for each in _members(loader)[1:] if each is not loader.dataset and not hasattr(each, "set_epoch"))
    return any(hasattr(each, "state_dict") for each in (loader.dataset, *samplers))


def length_of(loader: object) -> int | None:
    with suppress(TypeError, NotImplementedError):
        return len(loader) if isinstance(loader, Sized) else None
    return None


def _is_ordinary(loader: Any) -> bool:
    """Whether a changed copy of it does what a `DataLoader` would."""
    return isinstance(loader, DataLoader) and type(loader).__iter__.__module__.startswith(("torch.", "torchdata."))


class Epochs:
    """One loader's epochs, from a position on."""

    def __init__(self, loader: Any, position: Position, stop_on: frozenset[int], rank: int = 0) -> None:
        """Ranks that have one seed get the same order. With `rank`, they still get different augmentations."""
        self.loader, self._position = loader, position
        self.has_state = _needs_its_state(loader)
        self._skips_indices = False
        self._source: Iterable[Any] = loader
        if _is_ordinary(loader) and not self.has_state:
            self._skips_indices = not isinstance(loader.dataset, IterableDataset)
            # A worker that stays has the dataset, and for an iterable one the generators, of the epoch before.
            stay = loader.persistent_workers and self._skips_indices and not hasattr(loader.dataset, "set_epoch")
            changes: dict[str, object] = {"generator": None, "in_order": True, "persistent_workers": stay}
            changes["worker_init_fn"] = Shielded(stop_on, loader.worker_init_fn)
            if self._skips_indices:
                indices = _Indices(loader, position, (rank,) if rank else ())
                changes["sampler" if loader.batch_sampler is None else "batch_sampler"] = indices
            self._source = _with(loader, **changes)

    def note_state(self) -> None:
        if self.has_state:
            self._position.loader = copy.deepcopy(self.loader.state_dict())

    def rest(self, resumed: bool) -> Generator[Any, None, None]:
        """Gives the rest of the epoch, and then moves on to the next."""
        position = self._position
        if position.seed is None:
            position.seed = int(torch.randint(1 << 62, (), device="cpu"))
        epoch = derive(position.seed, position.epoch)
        self._fit_length()
        with self._generators_seeded():
            with host_preserved():
                seed_host(epoch)
                for member in _members(self.loader):
                    if hasattr(member, "set_epoch"):
                        member.set_epoch(position.epoch)
                if self.has_state and position.loader is not None and (resumed or position.batch):
                    self.loader.load_state_dict(position.loader)
                batches = iter(self._source)
            try:
                for number in itertools.count(position.batch if self._skips_indices or self.has_state else 0):
                    with host_preserved():
                        if not self._skips_indices:
                            seed_host(derive(epoch, number))
                        batch = next(batches, _END)
                    if batch is _END:
                        break
                    if number >= position.batch:
                        position.batch = number + 1
                        yield batch
            finally:
                self.note_state()
        if position.batch == 0:
            raise EmptyEpochError(
                f"The loader has no batches in epoch {position.epoch}. An iterator can be used only once"
            )
        position.epoch, position.batch = position.epoch + 1, 0

    def _fit_length(self) -> None:
        position, length = self._position, None if self.has_state else length_of(self.loader)
        if position.batch and position.length and length and length != position.length:
            earlier, position.batch = position.batch, position.batch * length // position.length
            position.first_indices = None
            message = "An epoch has %d batches now, and had %d. It goes on after batch %d in place of %d"
            _log.warning(message, length, position.length, position.batch, earlier)
        position.length = length

    @contextmanager
    def _generators_seeded(self) -> Iterator[None]:
        """Lends each sampler a generator that depends on its own one's seed and the epoch, and not on those before."""
        position = self._position
        owners = [
            each for each in _members(self.loader) if isinstance(getattr(each, "generator", None), torch.Generator)
        ]
        generators = [owner.generator for owner in owners]
        if len(owners) != len(position.generator_seeds):
            position.generator_seeds = [generator.initial_seed() for generator in generators]
        for owner, seed in zip(owners, position.generator_seeds, strict=True):
            owner.generator = torch.Generator(owner.generator.device).manual_seed(derive(seed, position.epoch))
        try:
            yield
        finally:
            for owner, generator in zip(owners, generators, strict=True):
                owner.generator = generator
