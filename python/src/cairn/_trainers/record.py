"""What a trainer's checkpoint lacks for an exact resume. Each rank adds a file, which the trainer ignores."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from cairn._errors import IncompatibleCheckpointError, UnsupportedFormatError
from cairn._run import Run
from cairn._trainers.held import HeldFiles
from cairn._trainers.run import Best, TrainerRun
from cairn.torch import _random, _ranks, _values

FORMAT = 1

_log = logging.getLogger("cairn")


class Record(NamedTuple):
    """`is_own` is false if the number of ranks has changed. `random` is None on a rank that is new."""

    facts: dict[str, Any]
    random: _random.States | None
    is_own: bool
    best: list[Best]
    settings: dict[str, object]

    def check_settings(self, run: Run, settings: Mapping[str, object], is_finished: bool) -> None:
        """A run's name is easily left as it was for the next experiment."""
        changes = ", ".join(
            f"{name} was {self.settings[name]!r:.100} and is {value!r:.100}"
            for name, value in settings.items()
            if repr(self.settings.get(name, value)) != repr(value)
        )
        advice = "For a new experiment, use another name"
        if is_finished and any(_ranks.gather(run, bool(changes))):
            raise IncompatibleCheckpointError(
                f"The run {run.name} has finished, with other settings: {changes}. {advice}"
            )
        if changes and run.rank == 0:
            _log.warning("The job goes on with its stored optimizer and schedule, though %s. %s", changes, advice)


def _name(rank: int) -> str:
    return f"cairn_state_{rank}.pt"


def write(run: TrainerRun, files: HeldFiles, facts: Mapping[str, object], settings: Mapping[str, object]) -> None:
    best = [list(each) for each in run.best]
    state = {"facts": dict(facts), "random": _random.get_states(), "best": best, "settings": dict(settings)}
    # The encoding leaves only what a load with weights_only takes.
    tree = _values.encode(state, ("the job's state",), lambda path, tensor: tensor.detach())
    files.torch_save({"format": FORMAT, "world_size": run.world_size, "state": tree}, files.directory / _name(run.rank))


def read(run: Run, directory: Path) -> Record | None:
    """Returns None for a checkpoint that was made without Cairn."""
    has_own = (directory / _name(run.rank)).is_file()
    path = directory / _name(run.rank if has_own else 0)
    if not path.is_file():
        return None
    stored = torch.load(path, map_location="cpu", weights_only=True)
    if stored["format"] != FORMAT:
        raise UnsupportedFormatError(f"{path.name} has format {stored['format']}, of a later Cairn. Upgrade Cairn")
    if stored["world_size"] != run.world_size and run.rank == 0:
        message = (
            "The checkpoint was saved by %d ranks, and there are %d now. Training goes on, but not as it would have"
        )
        _log.warning(message, stored["world_size"], run.world_size)
    state = _values.decode(stored["state"])
    random, best = state["random"] if has_own else None, [Best(*each) for each in state["best"]]
    return Record(state["facts"], random, stored["world_size"] == run.world_size, best, state["settings"])
