"""Training checkpoints that survive kills, outages and damage. Start with `Run`."""

from cairn._checkpoint import Checkpoint, Restored
from cairn._errors import (
    CairnError,
    CheckpointNotFoundError,
    CommitUnknownError,
    CorruptCheckpointError,
    JavaProcessError,
    StaleWriterError,
    UnsupportedFormatError,
)
from cairn._preemption import EXIT_PREEMPTED
from cairn._reading import list_checkpoints, restore
from cairn._run import Run

__all__ = [
    "EXIT_PREEMPTED",
    "CairnError",
    "Checkpoint",
    "CheckpointNotFoundError",
    "CommitUnknownError",
    "CorruptCheckpointError",
    "JavaProcessError",
    "Restored",
    "Run",
    "StaleWriterError",
    "UnsupportedFormatError",
    "list_checkpoints",
    "restore",
]
