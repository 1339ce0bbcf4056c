"""All that a PyTorch job needs in order to go on."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import SupportsFloat, TypeVar, get_args

import torch

from cairn._arguments import description
from cairn._checkpoint import Checkpoint
from cairn._run import Run
from cairn.torch import _cuda, _labels, _ranks
from cairn.torch._contents import Contents
from cairn.torch._layout import Layout
from cairn.torch._loading import Loading
from cairn.torch._loop import Loop
from cairn.torch._snapshots import Snapshots

Batch = TypeVar("Batch")

_log = logging.getLogger("cairn")


class State:
    """Saves and resumes named objects, the random generators and the place in the data. Every rank makes every call.

    Args:
        snapshot: How a save takes tensors off a GPU. With "wait", it returns when they are copied. With "overlap",
            parameters and optimizer state are copied during the next pass, so only an optimizer's `step` may change
            them. With "spare", all is first cloned on the GPU, which needs the room.
        objects: Anything with `state_dict` and `load_state_dict`, a dict, or a random generator. None is left out.

    Attributes:
        resumed: The checkpoint that `resume` has loaded, if any.
    """

    def __init__(self, run: Run, /, *, snapshot: _cuda.Way = "wait", **objects: object) -> None:
        if not isinstance(run, Run):
            raise TypeError(f"The first argument must be a cairn.Run, but is a {type(run).__name__}")
        if snapshot not in get_args(_cuda.Way):
            raise ValueError(f"snapshot must be one of {get_args(_cuda.Way)}, but is {snapshot!r:.100}")
        self.resumed: Checkpoint | None = None
        self._run, self._way, self._is_torn = run, snapshot, False
        self._contents = Contents(run, objects)
        self._loop = Loop(self._contents.progress, run._notice.signals)

    @property
    def epoch(self) -> int:
        """The number of epochs that `batches` has gone through."""
        return self._loop.position.epoch

    @property
    def batch(self) -> int:
        """The number of this epoch's batches that `batches` has given."""
        return self._loop.position.batch

    def seek(self, epoch: int, batch: int = 0) -> None:
        """Sets where `batches` goes on, as for a job that has loaded a checkpoint of another kind."""
        self._loop.seek(epoch, batch)

    @torch.no_grad()
    def resume(self, checkpoint: str | None = None) -> int:
        """Loads the newest checkpoint that is whole and finite, and returns its step, or 0 if the run has none.

        Args:
            checkpoint: The id of any checkpoint in the store, to roll back to or to branch from.

        Raises:
            IncompatibleCheckpointError: It lists the differences, and nothing has been changed.
        """
        run, loading = self._begin(), Loading(self._run, self._contents.parts)
        try:
            found = self.resumed = loading.run(checkpoint)
        except BaseException:
            self._is_torn |= loading.has_overwritten
            raise
        if found is None:
            return 0
        if loading.world_size != run.world_size and run.rank == 0:
            message = "%s was saved by %d ranks, and there are %d now. Training goes on, but not as it would have"
            _log.warning(message, found.id, loading.world_size, run.world_size)
        self._loop.restore(loading.own, run.rank < loading.world_size)
        self._is_torn = False
        self._contents.make_room()
        return found.step or 0

    def batches(self, loader: Iterable[Batch], *, epochs: int | None) -> Iterator[Batch]:
        """Gives a loader's batches from where the job has come to, until the run has had `epochs` epochs in all.

        With None, it goes on until the script leaves the loop.
        """
        return self._loop.batches(loader, epochs)

    @torch.no_grad()
    def save(
        self,
        step: int,
        *,
        metrics: Mapping[str, SupportsFloat] | None = None,
        labels: Mapping[str, object] | None = None,
        wait: bool = False,
    ) -> None:
        """Copies the state once, and has it committed in the background. Make it the last thing that a step changes.

        The next save, or the run's `wait` or `close`, raises a failure of that commit.

        Args:
            wait: Return only when the checkpoint is committed.

        Raises:
            DivergedError: An earlier commit has weights that are not finite.
        """
        if self._is_torn:
            raise RuntimeError(
                "A resume failed after it had overwritten some tensors, so they are not saved. Resume again"
            )
        made_by = _labels.of(self._contents.optimizers(), self._loop.batch_size) if self._run.rank == 0 else {}
        request = description(step, metrics, {**made_by, **(labels or {})})
        run = self._begin()
        self._contents.warn_of_omissions()
        layout = Layout(run, self._contents.parts, {part.name: part.flatten() for part in self._contents.parts})
        request |= {"files": layout.files(self._loop.capture()), "wait": bool(wait)}
        stepped = {id(tensor) for tensor in self._contents.stepped()} if self._way == "overlap" else ()
        Snapshots.of(run).save(run, layout, self._way, stepped, request)
        run._child.raise_unheard()

    def _begin(self) -> Run:
        Snapshots.of(self._run)
        self._contents.refresh()
        _ranks.join(self._run)
        return self._run
