"""Which trainers Cairn can run, and which of them must write their files by themselves."""

import inspect
import os
from typing import Any

import transformers

_KNOWN_VERSION = "5"
_STRATEGIES = {"NO", "FSDP"}
_HOOKED = (
    "_save_checkpoint",
    "_load_best_model",
    "_load_rng_state",
    "_load_optimizer_and_scheduler",
    "get_batch_samples",
    "set_initial_training_values",
)

# What these packages do around a save needs none of its large files.
_KNOWN_PACKAGES = "transformers.", "peft.", "trl."

# These callbacks read a checkpoint only if the attribute is set.
_UPLOADERS = {"MLflowCallback": "_log_artifacts", "ClearMLCallback": "_log_model"}


def check(trainer: Any) -> None:
    if not isinstance(trainer, transformers.Trainer):
        raise TypeError(f"The first argument must be a transformers.Trainer, but is a {type(trainer).__name__}")
    if missing := [name for name in _HOOKED if not hasattr(trainer, name)]:
        raise ValueError(
            f"Cairn cannot run the Trainer of transformers {transformers.__version__}: it has no {missing[0]}"
        )
    kind = trainer.accelerator.distributed_type.name
    if kind == "FSDP" and trainer.accelerator.state.fsdp_plugin.fsdp_version != 2:
        kind = "FSDP1"
    if trainer.args.parallel_mode.name == "SAGEMAKER_MODEL_PARALLEL":
        kind = "SageMaker's model parallelism"
    if not (kind in _STRATEGIES or kind.startswith("MULTI_")):
        raise ValueError(f"Cairn runs a Trainer on one device, under DDP or under FSDP2, and not under {kind}")
    if trainer.args.save_only_model:
        raise ValueError(
            "With save_only_model, a checkpoint has no optimizer, so the job could not go on from it. Turn that off."
            " `cairn get --include` fetches only the model"
        )


def why_trainer_writes(trainer: Any) -> str | None:
    """Says which of the trainer's code may need a checkpoint's files in `output_dir`, if any does."""
    if transformers.__version__.split(".")[0] != _KNOWN_VERSION:
        return f"Cairn does not know transformers {transformers.__version__}"
    for name, known in ("_save_checkpoint", ["model", "trial"]), ("_get_output_dir", ["trial"]):
        if not hasattr(trainer, name) or list(inspect.signature(getattr(trainer, name)).parameters) != known:
            return f"Cairn does not know the arguments of {type(trainer).__name__}.{name}"
    if trainer.args.push_to_hub:
        return "push_to_hub is set"
    model = trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)
    methods = [(trainer, name) for name in dir(transformers.Trainer) if name.startswith(("_save", "save_model"))]
    for owner, name in [*methods, (model, "save_pretrained")]:
        if hasattr(owner, name) and not str(getattr(owner, name).__module__).startswith(_KNOWN_PACKAGES):
            return f"{type(owner).__name__} has its own {name}"
    return None


def why_callbacks_read(trainer: Any) -> str | None:
    """Callbacks take their settings when training begins, so ask after that."""
    readers = (each for each in trainer.callback_handler.callbacks if _reads_checkpoints(each))
    return next((f"{type(each).__name__} has an on_save" for each in readers), None)


def _reads_checkpoints(callback: Any) -> bool:
    name = type(callback).__name__
    if getattr(callback.on_save, "__func__", None) is transformers.TrainerCallback.on_save or name == "TrackioCallback":
        return False
    if name == "WandbCallback":
        return os.environ.get("WANDB_LOG_MODEL", "").lower() == "checkpoint"
    return name not in _UPLOADERS or bool(getattr(callback, _UPLOADERS[name], False))
