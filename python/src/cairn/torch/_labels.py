"""The labels that tell how a checkpoint was made."""

import sys
from collections.abc import Mapping
from numbers import Real

from torch import Tensor
from torch.optim import Optimizer


def of(optimizers: Mapping[str, Optimizer], batch_size: int | None, *packages: str) -> dict[str, object]:
    """The rate is that of the first optimizer's first group."""
    labels: dict[str, object] = {
        f"{name}_version": sys.modules[name].__version__ for name in ("cairn", "torch", *packages)
    }
    if batch_size is not None:
        labels["batch_size"] = batch_size
    for group in [group for each in optimizers.values() for group in each.param_groups][:1]:
        for key, label in ("lr", "learning_rate"), ("initial_lr", "initial_learning_rate"):
            if isinstance(rate := group.get(key), Real) or (isinstance(rate, Tensor) and rate.numel() == 1):
                labels[label] = f"{float(rate):.7g}"
    if optimizers.keys() - {"optimizer"}:
        # So that retention can drop their files, whatever the script has named them.
        labels["optimizer_state"] = "/".join(optimizers)
    return labels


def batch_size_of(loader: object) -> int | None:
    sizes = (getattr(each, "batch_size", None) for each in (loader, getattr(loader, "batch_sampler", None)))
    return next((size for size in sizes if isinstance(size, int)), None)
