"""Checks what a script hands over, so that a slip is named before it costs a checkpoint."""

import operator
import os
import stat
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import SupportsFloat

Store = str | os.PathLike[str]


def together(**arguments: object) -> None:
    missing = [name for name, value in arguments.items() if value is None]
    if 0 < len(missing) < len(arguments):
        raise ValueError(f"Give {', '.join(arguments)} together. Missing: {', '.join(missing)}")


def whole(**arguments: int | None) -> dict[str, int]:
    for name, value in arguments.items():
        if value is not None and not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be a whole number, but is {value!r}")
    return {name: operator.index(value) for name, value in arguments.items() if value is not None}


def seconds(**arguments: timedelta | None) -> dict[str, float]:
    for name, value in arguments.items():
        if not isinstance(value, timedelta | None):
            raise TypeError(f"{name} must be a timedelta, but is {value!r}")
    return {name: value.total_seconds() for name, value in arguments.items() if value is not None}


def number(value: SupportsFloat) -> float:
    # float() warns of a tensor that has a gradient.
    return float(value.item() if hasattr(value, "item") else value)


def check_mode(mode: str | None) -> None:
    if mode not in (None, "min", "max"):
        raise ValueError(f"mode must be 'min' or 'max', but is {mode!r}")


def check_written(directory: Path, may_be_empty: bool) -> None:
    """An empty or half-flushed checkpoint would push a good one out of the run."""
    if not may_be_empty and not os.listdir(directory):
        raise ValueError(f"The save's block wrote nothing into {directory}, so nothing was committed")
    inside = os.path.realpath(directory) + os.sep
    # Only Linux lists them. A descriptor's link is writable if the descriptor is.
    for descriptor in Path("/proc/self/fd").glob("*"):
        with suppress(OSError):
            file = os.readlink(descriptor)
            if file.startswith(inside) and descriptor.lstat().st_mode & stat.S_IWUSR and os.path.isfile(file):
                raise ValueError(f"{file} is still open at the end of the save's block, so nothing was committed")
