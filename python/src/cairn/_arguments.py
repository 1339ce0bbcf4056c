"""Checks what a script hands over, so that a slip is named before it costs a checkpoint."""

import operator
import os
from collections.abc import Mapping
from datetime import timedelta
from typing import SupportsFloat

Location = str | os.PathLike[str]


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


def text(what: str, name: str) -> str:
    try:
        str(name).encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"The {what} name {name!a:.300} is not Unicode text") from error
    return str(name)


def number(name: str, value: SupportsFloat) -> float:
    try:
        # float() warns of a tensor that has a gradient.
        return float(value.item() if hasattr(value, "item") else value)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise TypeError(f"The metric {name!r:.300} must be one number, but is {value!r:.300}") from error


def description(
    step: int, metrics: Mapping[str, SupportsFloat] | None, labels: Mapping[str, object] | None
) -> dict[str, object]:
    return {
        "step": operator.index(step),
        "metrics": {text("metric", name): number(name, value) for name, value in (metrics or {}).items()},
        "labels": {text("label", name): str(value) for name, value in (labels or {}).items()},
    }


def check_mode(mode: str | None) -> None:
    if mode not in (None, "min", "max"):
        raise ValueError(f"mode must be 'min' or 'max', but is {mode!r}")
