"""Which trainers Cairn can run. Lightning is imported under two names, so classes are known by their own."""

import importlib
from types import ModuleType
from typing import Any

_STRATEGIES = "SingleDeviceStrategy", "DDPStrategy", "ModelParallelStrategy"
_REFUSED = "DeepSpeedStrategy", "XLAStrategy", "SingleDeviceXLAStrategy"
_OLDEST = 2, 5


def is_a(value: object, *names: str) -> bool:
    return any(each.__name__ in names and "lightning" in each.__module__ for each in type(value).__mro__)


def package_of(trainer: object) -> ModuleType:
    """Returns `lightning.pytorch` or `pytorch_lightning`."""
    module = next(each.__module__ for each in reversed(type(trainer).__mro__) if each.__name__ == "Trainer")
    return importlib.import_module(module.removesuffix(".trainer.trainer"))


def check(trainer: Any) -> None:
    if not is_a(trainer, "Trainer"):
        raise TypeError(f"The first argument must be Lightning's Trainer, but is a {type(trainer).__name__}")
    version = package_of(trainer).__version__
    major, minor = map(int, version.split(".")[:2])
    if (major, minor) < _OLDEST or not hasattr(trainer.fit_loop, "on_iteration_done"):
        raise ValueError(f"Cairn cannot resume the loops of Lightning {version}. It knows those of 2.5 and 2.6")
    strategy = trainer.strategy
    if not is_a(strategy, *_STRATEGIES) or is_a(strategy, *_REFUSED):
        raise ValueError(
            "Cairn runs Lightning on one device, under DDP or under ModelParallelStrategy, which is FSDP2,"
            f" and not under {type(strategy).__name__}"
        )
    if (method := getattr(strategy, "_start_method", "popen")) != "popen":
        raise ValueError(f"Cairn cannot follow ranks that are started by {method}. Use strategy='ddp' in a script")


def check_callbacks(trainer: Any) -> None:
    for callback in trainer.callbacks:
        if is_a(callback, "BatchSizeFinder", "LearningRateFinder"):
            raise ValueError(
                f"{type(callback).__name__} would search again at each start. Find the value with a Tuner, and set it"
            )
