"""The script's loop over its batches, and where a save falls within it."""

import logging
import operator
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import Any, TypeVar

from cairn.torch import _labels, _random, _values
from cairn.torch._batches import Epochs, Position
from cairn.torch._values import Json

Batch = TypeVar("Batch")

_OWN_EPOCHS = "For a loop over epochs, use range(state.epoch, N), and state.batches(loader, epochs=epoch + 1)"

_log = logging.getLogger("cairn")


class Loop:
    """A save within the loop stands for the end of its batch: a resume goes on with the next."""

    def __init__(self, progress: Callable[[], object], stop_on: frozenset[int]) -> None:
        """`progress` changes whenever an optimizer or a scheduler steps."""
        self.position = Position()
        self._progress, self._stop_on = progress, stop_on
        self._epochs: Epochs | None = None
        self._batches: Generator[Any, None, bool] | None = None
        self._in_batch = False
        self._resumed = False
        self._ended_at: int | None = None
        self._warned: set[str] = set()
        # What the next batch begins with, after a save or a resume within the loop.
        self._random: _random.States | None = None
        self._saved_at: object = None

    @property
    def batch_size(self) -> int | None:
        return _labels.batch_size_of(self._epochs.loader) if self._epochs else None

    def capture(self) -> dict[str, Json]:
        if isinstance(sys.exc_info()[1], KeyboardInterrupt):
            self._warn("Ctrl-C may have come in mid-step, so this save may not resume exactly. Use the run's stop_on")
        if self._in_batch and self._epochs:
            self._epochs.note_state()
        states = self._random if self._random and not self._in_batch else _random.get_states()
        if self._in_batch:
            self._random, self._saved_at = states, self._progress()
        return {
            "random": _values.encode(states, ("the random state",)),
            "position": _values.encode(vars(self.position), ("the position",)),
            "within_loop": self._random is not None,
        }

    def restore(self, own: Json, has_generators: bool) -> None:
        self._stop()
        self.position, self._epochs = Position(**_values.decode(own["position"])), None
        self._resumed, self._ended_at, self._saved_at, self._random = True, None, None, None
        if has_generators:
            states = _values.decode(own["random"])
            _random.set_states(states)
            self._random = states if own["within_loop"] else None

    def seek(self, epoch: int, batch: int) -> None:
        if min(operator.index(epoch), operator.index(batch)) < 0:
            raise ValueError(f"Cannot go on from epoch {epoch}, batch {batch}: both count from 0")
        self._stop()
        self.position, self._epochs, self._ended_at = Position(epoch, batch, self.position.seed), None, None

    def _stop(self) -> None:
        if self._batches:
            self._batches.close()

    def batches(self, loader: Iterable[Batch], epochs: int | None) -> Iterator[Batch]:
        epochs = None if epochs is None else operator.index(epochs)
        if self._in_batch and self._epochs and self._epochs.loader is not loader:
            raise RuntimeError(
                "state.batches is going through another loader, and keeps one position."
                " Go through a validation loader directly, and join several training loaders into one iterable"
            )
        self._stop()
        if self._epochs is None or self._epochs.loader is not loader:
            self._epochs = Epochs(loader, self.position, self._stop_on)
        elif epochs is not None and epochs <= self.position.epoch:
            had = f"epochs={epochs} counts from the start of the run, which has had {self.position.epoch}. "
            if self._ended_at == epochs:
                raise ValueError(had + _OWN_EPOCHS)
            if self._ended_at == epochs - 1:
                self._warn("What the loop does between finished epochs is done again. " + _OWN_EPOCHS)
        self._batches = self._go(self._epochs, epochs)
        # Holding on to the outer one would keep it open after a `break`.
        return _through(self._batches)

    def _go(self, source: Epochs, epochs: int | None) -> Generator[Any, None, bool]:
        while epochs is None or self.position.epoch < epochs:
            self._rewind()
            resumed, self._resumed = self._resumed, False
            with closing(source.rest(resumed)) as rest:
                for batch in rest:
                    self._in_batch = True
                    try:
                        yield batch
                    except GeneratorExit:
                        self._random = self._saved_at = None
                        raise
                    finally:
                        self._in_batch = False
                    self._rewind()
        self._ended_at = epochs
        return True

    def _rewind(self) -> None:
        """What a script draws after its save, as for a validation, a resumed job never draws. So it must not count."""
        states, saved_at, self._random, self._saved_at = self._random, self._saved_at, None, None
        if saved_at is not None and saved_at != self._progress():
            self._warn("An optimizer or a scheduler stepped after state.save. A resume would skip that, so save last")
        elif states:
            _random.set_states(states)

    def _warn(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            _log.warning(message)


def _through(batches: Generator[Batch, None, bool]) -> Iterator[Batch]:
    if not (yield from batches):
        raise RuntimeError("This loop was ended by a later call of batches, resume or seek. Begin it again after those")
