"""Training checkpoints that survive kills, outages and damage. A job starts with `Run`, and all else with `Store`."""

import importlib
from types import ModuleType

from cairn._checkpoint import Checkpoint, Restored
from cairn._errors import (
    CairnError,
    CheckpointNotFoundError,
    CommitUnknownError,
    CorruptCheckpointError,
    DivergedError,
    IncompatibleCheckpointError,
    JavaProcessError,
    StaleWriterError,
    UnsupportedFormatError,
)
from cairn._preemption import EXIT_PREEMPTED
from cairn._run import Run
from cairn._store import RunSummary, Store, list_checkpoints, restore

__version__ = "0.3.0"

__all__ = [
    "EXIT_PREEMPTED",
    "CairnError",
    "Checkpoint",
    "CheckpointNotFoundError",
    "CommitUnknownError",
    "CorruptCheckpointError",
    "DivergedError",
    "IncompatibleCheckpointError",
    "JavaProcessError",
    "Restored",
    "Run",
    "RunSummary",
    "StaleWriterError",
    "Store",
    "UnsupportedFormatError",
    "list_checkpoints",
    "restore",
]


def __getattr__(name: str) -> ModuleType:
    """Imports a framework's module when it is first used, because it needs that framework."""
    if name in ("torch", "transformers", "lightning"):
        return importlib.import_module(f"cairn.{name}")
    raise AttributeError(f"module 'cairn' has no attribute {name!r}")
