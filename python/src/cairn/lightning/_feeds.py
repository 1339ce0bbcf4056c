"""The training loaders' batches, from the place that Lightning's loop has come to."""

import copy
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import Any

import torch

from cairn.torch._batches import EmptyEpochError, Epochs, Position, length_of
from cairn.torch._random import derive


def _plain(loader: object) -> object:
    return loader


class _Feed:
    """Stands in for a loader."""

    def __init__(self, loader: Any, feeds: "Feeds") -> None:
        vars(self).update(_loader=loader, _feeds=feeds)

    def __getattr__(self, name: str) -> Any:
        # Lightning would ask a loader that Cairn does not iterate.
        if name in ("state_dict", "load_state_dict"):
            raise AttributeError(name)
        return getattr(self._loader, name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._loader, name, value)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        batches: Iterator[Any] = self._feeds.batches(self)
        return batches

    def __reduce__(self) -> tuple[Any, ...]:
        return _plain, (self._loader,)


class _Source:
    """One training loader."""

    def __init__(self, loader: Any, signals: frozenset[int], rank: int) -> None:
        self.position = Position()
        self.epochs = Epochs(loader, self.position, signals, rank)
        self.batches: Generator[Any, None, None] | None = None
        self.length = length_of(loader)
        # Lightning reads one batch ahead where it does not know the length.
        self.state_before_last: Any = None

    def loader_state(self, within_epoch: bool) -> Any:
        if not self.epochs.has_state:
            return None
        return self.state_before_last if within_epoch and self.length is None else self.epochs.loader.state_dict()

    def rest(self) -> Generator[Any, None, None]:
        resumed = self.position.loader is not None
        with suppress(EmptyEpochError), closing(self.epochs.rest(resumed)) as rest:
            state = self.position.loader
            for batch in rest:
                self.state_before_last = state
                if self.epochs.has_state and self.length is None:
                    state = copy.deepcopy(self.epochs.loader.state_dict())
                yield batch
            self.state_before_last = state


class Feeds:
    def __init__(self, trainer: Any, signals: frozenset[int]) -> None:
        self._trainer, self._signals = trainer, signals
        self._sources: dict[int, _Source] = {}
        self._begun: set[int] = set()
        self._is_live = False
        self._seed: int | None = None
        self._stored: list[dict[str, Any]] = []
        self._states_of_lightning: list[Any] = []

    def stand_in(self, loader: Any) -> Any:
        return _Feed(loader, self)

    def hide(self) -> None:
        """Lightning's loop goes through the stand-ins. Whoever asks the trainer for its loaders gets the loaders."""
        if (combined := self._trainer.fit_loop._combined_loader) is not None:
            feeds = combined.flattened
            self.withdraw()
            combined._flattened = feeds

    def withdraw(self) -> None:
        if (combined := self._trainer.fit_loop._combined_loader) is not None:
            combined.flattened = [each._loader if isinstance(each, _Feed) else each for each in combined.flattened]

    def _feeds(self) -> list[Any]:
        return list(self._trainer.fit_loop._combined_loader.flattened)

    def state(self, within_epoch: bool) -> dict[str, Any]:
        loaders = [
            {
                "generator_seeds": source.position.generator_seeds,
                "length": source.position.length,
                "first_indices": source.position.first_indices,
                "loader": source.loader_state(within_epoch),
            }
            for _, source in sorted(self._sources.items())
        ]
        return {"seed": self._seed, "loaders": loaders}

    def states_for_lightning(self, within_epoch: bool) -> list[Any]:
        """What a resume without Cairn gives to the loaders, if Cairn has a state for each that takes one."""
        stateful = [each for _, each in sorted(self._sources.items()) if hasattr(each.epochs.loader, "state_dict")]
        return [
            each.loader_state(within_epoch) for each in stateful if all(other.epochs.has_state for other in stateful)
        ]

    def restore(self, own: dict[str, Any] | None, of_lightning: list[Any]) -> None:
        if own:
            self._seed, self._stored = own["seed"], own["loaders"]
        else:
            self._states_of_lightning = of_lightning

    def begin_epoch(self) -> None:
        """Lightning also iterates before it knows its place, and then gets nothing."""
        self._is_live = True
        self._begun.clear()
        if self._seed is None:
            self._seed = int(torch.randint(1 << 62, (), device="cpu"))

    @property
    def has_begun(self) -> bool:
        return bool(self._begun)

    def end_epoch(self) -> None:
        self._is_live = False
        for source in self._sources.values():
            if source.batches:
                source.batches.close()

    def batches(self, feed: _Feed) -> Iterator[Any]:
        if not self._is_live:
            return iter(())
        feeds, loop = self._feeds(), self._trainer.fit_loop
        number = next(number for number, each in enumerate(feeds) if each is feed)
        source = self._source(number, feed._loader)
        if source.batches:
            source.batches.close()
        round_, batch = 0, loop.epoch_loop.batch_progress.current.ready
        if source.length and len(feeds) > 1 and loop._combined_loader._mode == "max_size_cycle":
            round_, batch = divmod(batch, source.length)
        elif number in self._begun:
            round_, batch = batch, 0
        if number in self._begun:
            source.position.loader = None
        self._begun.add(number)
        position = source.position
        position.epoch, position.batch = loop.epoch_progress.current.processed, batch
        position.seed = derive(self._seed, number, round_)
        source.batches = source.rest()
        return source.batches

    def _source(self, number: int, loader: Any) -> _Source:
        """A trainer may load its loaders anew at an epoch."""
        if number not in self._sources or self._sources[number].epochs.loader is not loader:
            source = _Source(loader, self._signals, self._trainer.global_rank)
            if number not in self._sources and number < len(self._stored):
                vars(source.position).update(self._stored[number])
            elif self._states_of_lightning and hasattr(loader, "state_dict"):
                source.position.loader = self._states_of_lightning.pop(0)
            self._sources[number] = source
        elif number not in self._begun:
            self._sources[number].position.loader = None
        return self._sources[number]
