"""Checkpoints that a job wrote before it used Cairn. They become the first of its run."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from cairn._errors import CheckpointNotFoundError
from cairn._trainers.run import ONLY_BEST, Best, TrainerRun

STATE_FILE = "trainer_state.json"

# Its presence says that what else appears in an output_dir is in a run too.
_MARK = ".cairn"


def state_in(directory: Path) -> Any:
    """The trainer writes its state last, so a checkpoint without one is not whole."""
    with suppress(OSError, ValueError):
        return json.loads((directory / STATE_FILE).read_bytes())
    return None


def metrics_at(history: list[dict[str, Any]], step: int) -> dict[str, Any]:
    return {
        name: value for entry in history if entry.get("step") == step for name, value in entry.items() if name != "step"
    }


def mark(output: Path) -> None:
    output.mkdir(parents=True, exist_ok=True)
    (output / _MARK).touch()


def _newest(output: Path) -> Path | None:
    numbered = (each for each in output.glob("checkpoint-*") if re.fullmatch(r"checkpoint-\d+", each.name))
    in_order = sorted(numbered, key=lambda each: -int(each.name.partition("-")[2]))
    return next((each for each in in_order if state_in(each)), None)


def choose(run: TrainerRun, output: Path, wanted: bool | str | os.PathLike[str] | None) -> Path | None:
    """Returns the directory from which a run without checkpoints goes on. The chief decides."""
    if isinstance(wanted, str | os.PathLike):
        if not run.gather(bool(state_in(Path(wanted))))[0]:
            raise CheckpointNotFoundError(
                f"The run {run.name} has no checkpoint, and {wanted} has no whole {STATE_FILE}"
            )
        return Path(wanted)
    newest = None if wanted is False or (wanted is None and (output / _MARK).exists()) else _newest(output)
    if (name := run.gather(newest and newest.name)[0]) and wanted is None:
        raise ValueError(
            f"The run {run.name} has no checkpoint, but there is {output / name}."
            " Pass resume_from_checkpoint=True to go on from it, or False to start anew"
        )
    return output / name if name else None


def adopt(run: TrainerRun, directory: Path, best: Best | None) -> None:
    state = run.gather(state_in(directory))[0]
    best_directory = directory.parent / Path(state.get("best_model_checkpoint") or directory).name
    best_state = run.gather(state_in(best_directory))[0] if best and best_directory.name != directory.name else None
    for each, facts, labels in (best_directory, best_state, ONLY_BEST), (directory, state, None):
        if facts:
            step = facts["global_step"]
            metrics = metrics_at(facts["log_history"], step)
            run.save_files(step, lambda _, each=each: [each], metrics=metrics, labels=labels, wait=True)  # type: ignore[misc]
