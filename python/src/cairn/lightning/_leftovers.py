"""What Lightning has in the middle of an epoch, and leaves out of a checkpoint."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from cairn._trainers import gradients
from cairn.torch import _tensors

Switches = dict[tuple[str, str], bool]


def switches_of(model: Any) -> Switches:
    """Returns what a schedule of fine-tuning changes as training goes on."""
    owners = [*model.named_modules(), *model.named_parameters()]
    names = "training", "track_running_stats", "requires_grad"
    return {(path, name): getattr(each, name) for path, each in owners for name in names if hasattr(each, name)}


def _metrics_of(model: Any) -> dict[str, Any]:
    """Returns the objects of torchmetrics that have seen batches since their last reset."""
    return {name: each for name, each in model.named_modules() if hasattr(each, "metric_state") and each._update_count}


def _own_buffers(trainer: Any) -> dict[str, Tensor]:
    """A checkpoint has one rank's buffers. Unless DDP sends those to all, each rank has others."""
    if trainer.world_size == 1 or getattr(trainer.strategy.model, "broadcast_buffers", False):
        return {}
    stored = trainer.lightning_module.state_dict()
    buffers = trainer.lightning_module.named_buffers()
    return {name: each for name, each in buffers if name in stored and not _tensors.is_sliced(each)}


@torch.no_grad()
def capture(trainer: Any, at_start: Switches) -> dict[str, Any]:
    """Only what has been switched since the start is kept, so that a script may begin with other layers frozen."""
    model, loop = trainer.lightning_module, trainer.fit_loop.epoch_loop
    # Lightning clears the gradients before it begins to accumulate. Under manual optimization, only the script knows.
    has_gradients = not model.automatic_optimization or loop._should_accumulate()
    sums = {
        key: {name: getattr(each, name) for name in ("value", "cumulated_batch_size") if hasattr(each, name)}
        for key, each in loop._results.items()
        if each.is_tensor and each.meta.on_epoch and not each.has_reset
    }
    return {
        "gradients": gradients.capture(model) if has_gradients else {},
        "switches": {key: value for key, value in switches_of(model).items() if at_start.get(key) != value},
        "loaded_at_epoch": trainer.fit_loop._last_train_dl_reload_epoch,
        "callback_metrics": {name: each for name, each in trainer.callback_metrics.items() if isinstance(each, Tensor)},
        "buffers": _own_buffers(trainer),
        "sums": sums,
        "metrics": {name: [each._update_count, each.metric_state] for name, each in _metrics_of(model).items()},
        "accumulate_grad_batches": trainer.accumulate_grad_batches,
    }


@torch.no_grad()
def restore(trainer: Any, stored: dict[str, Any], is_own: bool, within_epoch: bool) -> None:
    model = trainer.lightning_module
    trainer.callback_metrics.update({name: each.to(model.device) for name, each in stored["callback_metrics"].items()})
    trainer.fit_loop._last_train_dl_reload_epoch = stored["loaded_at_epoch"]
    owners = dict([*model.named_modules(), *model.named_parameters()])
    for (path, name), value in stored["switches"].items():
        if path in owners:
            setattr(owners[path], name, value)
    if within_epoch and any(type(each).__name__ == "GradientAccumulationScheduler" for each in trainer.callbacks):
        trainer.accumulate_grad_batches = stored["accumulate_grad_batches"]
    if not is_own:
        return
    for name, buffer in stored["buffers"].items():
        model.get_buffer(name).copy_(buffer)
    gradients.restore(model, stored["gradients"])
    for name, (count, states) in stored["metrics"].items():
        metric = model.get_submodule(name)
        metric._update_count = count
        for key, state in states.items():
            moved = state.to(model.device) if isinstance(state, Tensor) else [each.to(model.device) for each in state]
            setattr(metric, key, moved)


def summing_on(results: Any, sums: dict[str, dict[str, Tensor]]) -> Callable[..., None]:
    """Returns a wrapper of `update_metrics`. An epoch's sum can be put back only when `log` has made its place."""

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def update(update_metrics: Callable[..., None], key: str, *arguments: Any, **named: Any) -> None:
        for name, value in sums.pop(key, {}).items():
            setattr(results[key], name, value.to(getattr(results[key], name).device))
        update_metrics(key, *arguments, **named)

    return update  # type: ignore[no-any-return]
