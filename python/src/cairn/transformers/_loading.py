"""Mends what the trainer gets wrong when it reads a checkpoint."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch

from cairn._errors import IncompatibleCheckpointError
from cairn._trainers.hooks import replaced, wrapped

_OPTION = "save_original_format"


def _bare(trainer: Any) -> Any:
    return trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)


def with_own_names(trainer: Any) -> AbstractContextManager[None]:
    """A model such as Mixtral is saved under the names of its first release, which the trainer does not read back."""
    model = _bare(trainer)
    if not hasattr(model, "save_pretrained") or _OPTION not in inspect.signature(model.save_pretrained).parameters:
        return nullcontext()
    return wrapped(model, "save_pretrained", lambda save, *given, **named: save(*given, **named | {_OPTION: False}))


def all_weights(trainer: Any, directory: Path) -> AbstractContextManager[None]:
    """The trainer only warns of trained weights that it has not found, and goes on with those that it had."""

    def check(result: Any) -> None:
        model = _bare(trainer)
        parameters = dict(model.named_parameters(remove_duplicate=False))
        loaded = {id(each) for name, each in parameters.items() if name not in result.missing_keys}
        ignored = getattr(model, "_keys_to_ignore_on_save", None) or ()
        lost = [name for name, each in parameters.items() if each.requires_grad and id(each) not in loaded]
        lost = [name for name in lost if name not in ignored]
        if result.missing_keys and result.unexpected_keys and hasattr(model, "from_pretrained"):
            # Only this converts the names of a checkpoint from before Cairn.
            converted, report = type(model).from_pretrained(directory, config=model.config, output_loading_info=True)
            model.load_state_dict(converted.state_dict())
            lost = [name for name in lost if name in report["missing_keys"]]
        if lost:
            raise IncompatibleCheckpointError(
                f"The checkpoint lacks {len(lost)} of the model's trained weights, such as {lost[0]}."
                " If the model has changed, give the job another run's name"
            )

    return replaced(trainer, "_issue_warnings_after_load", check)


def load_optimizer(load: Callable[..., None], *arguments: Any, **named: Any) -> None:
    """On several ranks without a GPU, the trainer loads onto "cpu:0", which `torch.load` refuses."""

    def to_plain_cpu(original: Callable[..., Any], *arguments: Any, map_location: Any = None, **named: Any) -> Any:
        return original(*arguments, map_location="cpu" if str(map_location) == "cpu:0" else map_location, **named)

    with wrapped(torch, "load", to_plain_cpu):
        load(*arguments, **named)
