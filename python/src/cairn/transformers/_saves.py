"""Has the trainer's own code make a checkpoint, and brings the best one back at the end."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from cairn._trainers import best, record
from cairn._trainers.held import HeldFiles
from cairn._trainers.hooks import replaced
from cairn._trainers.run import Best, TrainerRun
from cairn.torch import _labels
from cairn.transformers import _earlier, _loading, _support

_SETTINGS = "learning_rate", "lr_scheduler_type", "warmup_steps", "optim", "weight_decay", "seed", "data_seed"

_log = logging.getLogger("cairn")


def best_of(args: Any) -> Best | None:
    if not (metric := args.metric_for_best_model):
        return None
    return Best(
        metric if metric.startswith("eval_") else f"eval_{metric}", "max" if args.greater_is_better else "min", 1
    )


def settings_of(trainer: Any) -> dict[str, object]:
    """What tells one experiment from the next."""
    known = trainer.args.to_dict()
    return {name: known[name] for name in _SETTINGS if isinstance(known.get(name), int | float | str)}


class Saves:
    """Make it before the trainer's methods are replaced."""

    def __init__(self, trainer: Any, run: TrainerRun) -> None:
        self._trainer, self._run, self._best = trainer, run, best_of(trainer.args)
        self._save_checkpoint: Callable[..., None] = trainer._save_checkpoint
        self._load_best_model: Callable[[], None] = trainer._load_best_model
        self._on_save: Callable[..., Any] = trainer.callback_handler.on_save
        self._call: tuple[tuple[object, ...], dict[str, object]] | None = None
        self._saved_step: int | None = None
        self._is_due = False
        self._reason = _support.why_trainer_writes(trainer)
        self._trainer_writes = False

    def ask(self, *arguments: object, **named: object) -> None:
        """Stands in for `_save_checkpoint`. The trainer may still evaluate, or end its epoch, at this step."""
        self._is_due, self._call = True, (arguments, named)

    def prepare(self) -> None:
        reason = self._reason or _support.why_callbacks_read(self._trainer)
        self._trainer_writes = bool(reason)
        if reason and self._run.rank == 0:
            _log.warning(
                "%s, so the trainer writes each checkpoint into its output_dir, and training waits for that", reason
            )

    def make_room(self) -> None:
        trainer = self._trainer
        if trainer.args.should_save and not self._trainer_writes:
            is_adapter = hasattr(trainer.model, "peft_config")
            weights = [each for each in trainer.model.parameters() if each.requires_grad or not is_adapter]
            state = (each for moments in trainer.optimizer.state.values() for each in moments.values())
            self._run.expect([*weights, *state])

    def save(self, facts: Callable[[], Mapping[str, object]], *, always: bool) -> None:
        """With `always`, it saves even if the trainer has not asked, and waits for the commit."""
        if not (self._is_due or always):
            return
        trainer, step = self._trainer, self._trainer.state.global_step
        metrics = _earlier.metrics_at(trainer.state.log_history, step)
        if self._best and not self._is_due:
            # Which checkpoint is the best must not depend on when the job was preempted.
            metrics.pop(self._best.metric, None)
        if self._trainer_writes and self._saved_step == step:
            # Its files are about to be overwritten.
            self._run.wait()

        def write(files: HeldFiles) -> list[Path]:
            with _loading.with_own_names(trainer):
                directories = self._write(files, f"checkpoint-{step}")
            record.write(self._run, files, facts(), settings_of(trainer))
            return directories

        self._is_due, self._saved_step = False, step
        labels = _labels.of({"optimizer": trainer.optimizer}, trainer._train_batch_size, "transformers")
        weights = trainer.model.parameters()
        self._run.save_files(step, write, metrics=metrics, weights=weights, labels=labels, wait=always)

    def _write(self, files: HeldFiles, name: str) -> list[Path]:
        trainer = self._trainer
        arguments, named = self._call or ((trainer.model_wrapped, None), {})
        if self._trainer_writes:
            self._save_checkpoint(*arguments, **named)
        else:
            parent, files.directory = files.directory, files.directory / name
            files.directory.mkdir()
            with replaced(trainer, "_get_output_dir", lambda trial: str(parent)), files.diverting():
                self._save_checkpoint(*arguments, **named)
            trainer.state.best_model_checkpoint = None
        trainer.control = self._on_save(trainer.args, trainer.state, trainer.control)
        return [Path(trainer.args.output_dir, name)] if self._trainer_writes else []

    def bring_back_best(self) -> None:
        """Puts the best checkpoint where the trainer would have left it, and loads it if the trainer would."""
        trainer, state = self._trainer, self._trainer.state
        if self._best is None or state.best_metric is None:
            return
        with best.fetch(self._run, best.Wanted(state.best_global_step, self._best, state.best_metric)) as found:
            if found is None:
                return
            if trainer.args.load_best_model_at_end:
                state.best_model_checkpoint = str(found.path)
                with _loading.all_weights(trainer, found.path):
                    self._load_best_model()
            local = Path(trainer.args.output_dir, f"checkpoint-{found.step}")
            state.best_model_checkpoint = str(local)
            if trainer.args.should_save:
                best.copy_out(found.path, local)
        self._run.gather(None)
