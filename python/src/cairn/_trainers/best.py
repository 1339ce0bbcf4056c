"""Finds the checkpoint that a trainer has in mind, and puts it where the trainer would have left it."""

import logging
import math
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from cairn._arguments import Location
from cairn._checkpoint import Checkpoint, Restored
from cairn._errors import CheckpointNotFoundError, CorruptCheckpointError
from cairn._store import list_checkpoints, restore
from cairn._trainers.run import Best, TrainerRun

_log = logging.getLogger("cairn")


class Wanted(NamedTuple):
    """Without `best`, the newest checkpoint may stand in for it."""

    step: int | None
    best: Best | None = None
    score: float | None = None


def _candidates(run: TrainerRun, wanted: Wanted) -> Iterator[tuple[Location, Checkpoint]]:
    step, best, score = wanted
    stored = [(store, each) for store, each in reversed(run.stored()) if not each.diverged]
    yield from (pair for pair in stored if pair[1].step == step)
    others = [pair for pair in stored if pair[1].step != step]
    if best is None:
        yield from others
        return
    # This run may have branched from another after that had its best.
    known = {each.id for _, each in stored}
    for each in list_checkpoints(run.stores[0]):
        if each.id not in known and each.step == step and each.metrics.get(best.metric, math.nan) == score:
            yield run.stores[0], each
    yield from sorted(
        (pair for pair in others if best.rank(pair[1]) is not None), key=lambda pair: best.rank(pair[1]) or ()
    )


@contextmanager
def fetch(run: TrainerRun, wanted: Wanted) -> Iterator[Restored | None]:
    """Gives that checkpoint, or if it is not whole, the next best."""
    with ExitStack() as lent:
        found = None
        for store, candidate in _candidates(run, wanted):
            try:
                found = lent.enter_context(restore(store, candidate.id))
                break
            except (CheckpointNotFoundError, CorruptCheckpointError) as error:
                _log.warning("The checkpoint of step %s is passed over: %s", candidate.step, error)
        if wanted.best and run.rank == 0 and (found is None or found.step != wanted.step):
            instead = f"Step {found.step} takes its place" if found else "No other has that metric"
            _log.warning(
                "Step %s was the best by %s, but is not stored whole. %s", wanted.step, wanted.best.metric, instead
            )
        yield found


def copy_out(source: Path, target: Path) -> None:
    """Replaces `target` by a copy of a file or a directory, with the permissions of new files."""
    new = target.with_name(target.name + ".part")
    shutil.rmtree(new, ignore_errors=True)
    for file in [source] if source.is_file() else filter(Path.is_file, source.rglob("*")):
        copy = new / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    shutil.rmtree(target, ignore_errors=True)
    new.replace(target)
