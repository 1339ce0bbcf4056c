"""One call of `Trainer.train`."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from pathlib import Path
from typing import Any

from transformers import Trainer
from transformers.trainer_callback import ExportableState
from transformers.trainer_utils import TrainOutput

from cairn._arguments import Location
from cairn._checkpoint import Restored
from cairn._errors import IncompatibleCheckpointError
from cairn._trainers import gradients, record
from cairn._trainers.hooks import replaced, skip, wrapped
from cairn._trainers.run import TrainerRun, check_options
from cairn.torch import _random
from cairn.torch._workers import shield
from cairn.transformers import _earlier, _loading, _support
from cairn.transformers._feed import Feed
from cairn.transformers._saves import Saves, best_of, settings_of

# It returns the epochs and the batches that are done. transformers 4 has no such method.
_PLACE = "_init_training_state"

_log = logging.getLogger("cairn")


def train(
    trainer: Trainer,
    store: Location,
    name: str,
    *,
    resume_from_checkpoint: bool | str | os.PathLike[str] | None = None,
    ignore_keys_for_eval: list[str] | None = None,
    **options: Any,
) -> TrainOutput:
    """Calls `trainer.train()` from the run's newest whole checkpoint, and stores the trainer's checkpoints in that run.

    On SIGTERM or SIGUSR1, it saves and exits with 75. A run that has finished trains no further.

    The best checkpoint by `metric_for_best_model` stays in any case. A save that the trainer did not ask for, as on a
    signal, does not compete for that. If a restart ranks by another metric, the best by the earlier one is pinned. A
    resume restores what callbacks have counted, such as early stopping's patience, and does not repeat `eval_on_start`.
    What a callback adds to the checkpoint in `on_save` is stored too.

    Args:
        store: A path, an `s3://` or `gs://` URI, or a configuration file.
        name: The run's name.
        resume_from_checkpoint: What to go on from while the run has no checkpoint: a checkpoint's directory, True for
            the newest in `output_dir`, or False for nothing.
        options: Those of `cairn.Run`. Without a `keep_` option, `save_total_limit` says how many checkpoints stay.
    """
    _support.check(trainer)
    check_options(store, options)
    args, best = trainer.args, best_of(trainer.args)
    place, last = (args.process_index, args.world_size), max(args.save_total_limit or 0, 0) or None
    run = TrainerRun(
        store, name, options, framework="transformers", place=place, last=last, best=[best] if best else []
    )
    with run, ExitStack() as hooks, ExitStack() as lent:
        found = _resume(run, lent, args, resume_from_checkpoint)
        _Training(trainer, run, found, lent.close).attach(hooks)
        if found:
            hooks.enter_context(_loading.all_weights(trainer, found.path))
        path = str(found.path) if found else None
        output: TrainOutput = trainer.train(resume_from_checkpoint=path, ignore_keys_for_eval=ignore_keys_for_eval)
    return output


def _resume(
    run: TrainerRun, lent: ExitStack, args: Any, earlier: bool | str | os.PathLike[str] | None
) -> Restored | None:
    output = Path(args.output_dir)
    if run.is_new() and (directory := _earlier.choose(run, output, earlier)):
        _earlier.adopt(run, directory, best_of(args))
    found = lent.enter_context(run.resume())
    if found and _earlier.STATE_FILE not in found.files:
        raise IncompatibleCheckpointError(f"{found.id} is no checkpoint of a Trainer. Give this job another run's name")
    if args.should_save:
        _earlier.mark(output)
    if run.rank == 0 and found:
        _log.warning("Resuming from step %s (%s)", found.step, found.id)
    if run.rank == 0 and args.save_strategy == "no":
        _log.warning("With save_strategy='no', Cairn saves only on a signal and at the end")
    return found


def _is_not_about_best(message: logging.LogRecord) -> bool:
    """The trainer says that it ignores a best checkpoint which is not on this disk. Cairn fetches that."""
    return "recorded in the resumed state does not exist" not in message.getMessage()


class _Training:
    """Saves only where a resume goes on: before a step's batches are read, before an epoch, and at the end."""

    def __init__(self, trainer: Any, run: TrainerRun, found: Restored | None, release: Callable[[], None]) -> None:
        self._trainer, self._run, self._release = trainer, run, release
        self._resumed_step = (found.step or 0) if found else None
        self._record = record.read(run, found.path) if found else None
        self._saves = Saves(trainer, run)
        self._is_finished = False
        self._trainers_place: tuple[int, int] | None = None
        self._has_room = self._skips_evaluation = False
        self._is_first_epoch = True
        self._epochs = self._steps_per_epoch = self._first_step = self._looked_at = 0
        self._random: _random.States | None = None
        self._feed: Feed
        self._hooks: ExitStack

    def attach(self, hooks: ExitStack) -> None:
        trainer, events = self._trainer, self._trainer.callback_handler
        self._hooks = hooks

        logging.getLogger("transformers.trainer").addFilter(_is_not_about_best)
        hooks.callback(logging.getLogger("transformers.trainer").removeFilter, _is_not_about_best)
        for hook in (
            replaced(trainer, "_save_checkpoint", self._saves.ask),
            replaced(trainer, "_load_best_model", skip),
            replaced(trainer, "_load_rng_state", skip) if self._record else nullcontext(),
            wrapped(trainer, "_load_optimizer_and_scheduler", _loading.load_optimizer),
            wrapped(trainer, "set_initial_training_values", self._plan),
            wrapped(trainer, _PLACE, self._place) if hasattr(trainer, _PLACE) else nullcontext(),
            wrapped(trainer, "get_batch_samples", self._read),
            wrapped(trainer, "get_eval_dataloader", self._shielded),
            wrapped(trainer, "evaluate", self._evaluate),
            wrapped(events, "on_train_begin", self._begin),
            wrapped(events, "on_epoch_begin", self._begin_epoch),
            wrapped(events, "on_train_end", self._end),
            wrapped(events, "on_save", self._not_yet),
        ):
            hooks.enter_context(hook)

    def _not_yet(self, on_save: object, args: object, state: object, control: Any, **named: object) -> Any:
        control.should_save = False
        return control

    def _plan(self, plan: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """The trainer would take one more step after its last, and forgets that it has stopped early."""
        self._epochs, *values = plan(*arguments, **named)
        self._steps_per_epoch, max_steps = values[0], values[-1]
        has_stopped = self._record is not None and self._record.facts["finished_under"] == max_steps
        is_finished = has_stopped or (self._resumed_step is not None and self._resumed_step >= max_steps)
        if self._record:
            self._record.check_settings(self._run, settings_of(self._trainer), is_finished)
        if is_finished and self._run.rank == 0:
            _log.warning("The run %s has finished, at step %s", self._run.name, self._resumed_step)
        return 0 if is_finished else self._epochs, *values

    def _place(self, place: Callable[..., tuple[int, int]], *arguments: Any, **named: Any) -> tuple[int, int]:
        """The trainer works its place out from its step, which is wrong if a callback has cut an epoch short."""
        epoch, batch = place(*arguments, **named)
        facts = self._record.facts if self._record else None
        if facts and facts["feed"]["length"] and facts["steps_per_epoch"] == self._steps_per_epoch:
            epoch, batch = facts["feed"]["place"]
            if batch == facts["feed"]["length"] or self._trainer.args.ignore_data_skip:
                epoch, batch = epoch + batch // facts["feed"]["length"], 0
            self._trainers_place = epoch, batch
        return epoch, batch

    def _begin(self, begin: Callable[..., Any], args: Any, state: Any, control: Any, **named: Any) -> Any:
        state.num_train_epochs, state.best_model_checkpoint = self._epochs, None
        self._first_step = self._looked_at = state.global_step
        self._is_first_epoch, self._random = True, self._record.random if self._record else None
        loader = self._trainer.callback_handler.train_dataloader
        seed = args.seed if args.data_seed is None else args.data_seed
        self._feed = Feed(loader, seed, self._run.signals, self._run.rank)
        self._hooks.callback(self._feed.close)
        self._seek(args, state)
        if self._record:
            self._feed.restore_seeds(self._record.facts["feed"])
            gradients.restore(self._trainer.model, self._record.facts["gradients"] if self._record.is_own else {})
            if self._record.best == self._run.best:
                _restore_callbacks(self._trainer.callback_handler.callbacks, state.stateful_callbacks)
            else:
                self._run.spare(self._record.best)
                state.best_metric = state.best_global_step = None
        self._skips_evaluation = self._record is not None and args.eval_on_start
        control = begin(args, state, control, **named)
        self._saves.prepare()
        return control

    def _seek(self, args: Any, state: Any) -> None:
        epoch, steps = divmod(state.global_step, self._steps_per_epoch)
        epoch, batch = self._trainers_place or (epoch, steps * args.gradient_accumulation_steps)
        if self._record and self._feed.length is None:
            # The trainer takes all steps so far for those of one epoch.
            epoch, batch = self._record.facts["feed"]["place"]
        self._feed.seek(epoch, 0 if args.ignore_data_skip else batch)

    def _begin_epoch(self, begin: Callable[..., Any], args: Any, state: Any, control: Any, **named: Any) -> Any:
        if not self._is_first_epoch:
            self._feed.seek(self._feed.epoch + 1, 0)
            self._pause(at_epoch=True)
        elif self._feed.batch == 0:
            self._restore_random()
        self._is_first_epoch = False
        return begin(args, state, control, **named)

    def _read(self, read: Callable[..., Any], batches: object, *arguments: Any, **named: Any) -> Any:
        self._restore_random()
        # After an epoch's last batch, its evaluation is still to come.
        if self._feed.batch != self._feed.length:
            self._pause(at_epoch=False)
        # A callback may have asked for that in its on_save.
        return read(iter(()) if self._trainer.control.should_training_stop else self._feed, *arguments, **named)

    def _restore_random(self) -> None:
        states, self._random = self._random, None
        if states:
            _random.set_states(states)

    def _pause(self, at_epoch: bool) -> None:
        step = self._trainer.state.global_step
        if step == self._looked_at and not at_epoch:
            return
        self._looked_at = step
        if not self._has_room:
            self._has_room = True
            self._saves.make_room()
            if not self._trainer.args.auto_find_batch_size:
                self._release()
        stop = self._run.must_stop()
        self._saves.save(self._facts, always=stop)
        if stop:
            self._run.exit_preempted(step)

    def _exit_on_notice(self) -> None:
        """The rest of the script would be killed. The next start finds the run finished, and does that."""
        if self._run.must_stop(last_chance=True):
            self._run.exit_preempted(self._trainer.state.global_step)

    def _facts(self) -> dict[str, object]:
        return {
            "feed": self._feed.state(),
            "steps_per_epoch": self._steps_per_epoch,
            "finished_under": self._trainer.state.max_steps if self._is_finished else None,
            # A stream's last batches may be too few for a step.
            "gradients": gradients.capture(self._trainer.model),
        }

    def _shielded(self, make: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        shield(loader := make(*arguments, **named), self._run.signals)
        return loader

    def _evaluate(self, evaluate: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        trainer = self._trainer
        if self._skips_evaluation and self._is_first_epoch:
            # Early stopping would count eval_on_start as one more evaluation without progress.
            return _earlier.metrics_at(trainer.state.log_history, trainer.state.global_step)
        was_stopping = trainer.control.should_training_stop
        # Workers that stay draw their seed only in a process's first evaluation.
        with _random.host_preserved() if trainer.args.dataloader_persistent_workers else nullcontext():
            metrics = evaluate(*arguments, **named)
        self._run.measured(trainer.state.global_step, metrics)
        # A stop for any other reason, such as a limit on time, leaves the run unfinished.
        self._is_finished |= trainer.control.should_training_stop and not was_stopping
        return metrics

    def _end(self, end: Callable[..., Any], args: Any, state: Any, control: Any, **named: Any) -> Any:
        self._is_finished |= not control.should_training_stop
        if state.global_step != self._first_step:
            self._saves.save(self._facts, always=True)
        self._feed.close()
        self._exit_on_notice()
        self._saves.bring_back_best()
        self._exit_on_notice()
        return end(args, state, control, **named)


def _restore_callbacks(callbacks: list[Any], stored: dict[str, Any]) -> None:
    """The trainer stores what a callback has counted, such as early stopping's patience, but by default ignores it."""
    for name, states in stored.items():
        alike = [each for each in callbacks if type(each).__name__ == name and isinstance(each, ExportableState)]
        # Where several have one class, each save adds to a list.
        newest = states[-len(alike) :] if isinstance(states, list) else [states]
        for callback, state in zip(alike, newest, strict=False):
            for attribute, value in state.get("attributes", {}).items():
                setattr(callback, attribute, value)
