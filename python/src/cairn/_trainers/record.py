"""What a trainer's checkpoint lacks for an exact resume. Each rank adds a file, which the trainer ignores."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from cairn._errors import UnsupportedFormatError
from cairn._run import Run
from cairn._trainers.held import HeldFiles
from cairn.torch import _random, _values

FORMAT = 1

_log = logging.getLogger("cairn")


class Record(NamedTuple):
    """`is_own` is false if the number of ranks has changed. `random` is None on a rank that is new."""

    facts: dict[str, Any]
    random: _random.States | None
    is_own: bool


def _name(rank: int) -> str:
    return f"cairn_state_{rank}.pt"


def write(run: Run, files: HeldFiles, facts: Mapping[str, object]) -> None:
    state = {"facts": dict(facts), "random": _random.get_states()}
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
    return Record(state["facts"], state["random"] if has_own else None, stored["world_size"] == run.world_size)
