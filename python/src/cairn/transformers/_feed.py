"""The trainer's batches, from any place on and whatever else draws random numbers."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from accelerate.data_loader import DataLoaderShard  # type: ignore[import-untyped]
from torch.utils.data import IterableDataset

from cairn.torch._batches import EmptyEpochError, Epochs, Position, length_of
from cairn.torch._random import host_preserved


class _Rest:
    """Stands in for the `DataLoader` within Accelerate's loader, and gives the rest of its epoch."""

    def __init__(self, epochs: Epochs) -> None:
        self._epochs = epochs

    def __getattr__(self, name: str) -> Any:
        return getattr(self._epochs.loader, name)

    def __len__(self) -> int:
        return len(self._epochs.loader)

    def __iter__(self) -> Iterator[Any]:
        with suppress(EmptyEpochError):
            yield from self._epochs.rest(resumed=False)


class Feed:
    """Accelerate reads ahead, and may deal one rank's batches to all. So this counts what the trainer has taken."""

    def __init__(self, loader: Any, seed: int, signals: frozenset[int], rank: int) -> None:
        self.epoch = self.batch = 0
        self.length = length_of(loader)

        self._position = Position(seed=seed)
        self._batches: Iterator[Any] | None = None
        inner = getattr(loader, "base_dataloader", loader)
        self._epochs = Epochs(inner, self._position, signals, rank)
        self._is_prepared = inner is not loader
        self._loader: Any = _Rest(self._epochs)
        if self._is_prepared:
            # Accelerate's loaders lie about their class, so `copy` cannot be used.
            rest, self._loader = self._loader, object.__new__(type(loader))
            vars(self._loader).update(vars(loader), base_dataloader=rest)
        is_dealt = self._is_prepared and type(loader) is not DataLoaderShard
        is_stream = isinstance(getattr(inner, "dataset", None), IterableDataset)
        self._replays = is_dealt or is_stream or self._epochs.has_state

    def seek(self, epoch: int, batch: int) -> None:
        self.close()
        self.epoch, self.batch = epoch, batch

    def state(self) -> dict[str, Any]:
        seeds = [self._position.seed, self._position.generator_seeds]
        return {"place": [self.epoch, self.batch], "length": self.length, "seeds": seeds}

    def restore_seeds(self, state: dict[str, Any]) -> None:
        self._position.seed, self._position.generator_seeds = state["seeds"]

    def __iter__(self) -> "Feed":
        return self

    def __next__(self) -> Any:
        if self._batches is None:
            self._batches = self._begin()
        batch = next(self._batches)
        self.batch += 1
        return batch

    def _begin(self) -> Iterator[Any]:
        if self.batch == 0 and self._is_prepared:
            # A plain loader draws its workers' seed here. With the same draw, dropout is as it is without Cairn.
            torch.empty((), dtype=torch.int64, device="cpu").random_()
        position = self._position
        position.epoch, position.batch, position.loader = self.epoch, 0 if self._replays else self.batch, None
        position.first_indices = None
        if self._is_prepared:
            with host_preserved():
                self._loader.set_epoch(self.epoch)
        return itertools.islice(self._loader, self.batch if self._replays else 0, None)

    def close(self) -> None:
        self._batches = None
