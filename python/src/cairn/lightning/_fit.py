"""One call of `Trainer.fit`."""

import logging
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

from cairn._arguments import Location
from cairn._trainers import record
from cairn._trainers.held import HeldFiles
from cairn._trainers.hooks import replaced, skip, wrapped
from cairn._trainers.run import TrainerRun, check_options, signals_of
from cairn.lightning import _files, _launcher, _leftovers, _support
from cairn.lightning._callbacks import Checkpointers
from cairn.lightning._feeds import Feeds
from cairn.torch import _labels, _random
from cairn.torch._workers import shield

_log = logging.getLogger("cairn")


def fit(
    trainer: Any,
    model: Any,
    train_dataloaders: Any = None,
    val_dataloaders: Any = None,
    datamodule: Any = None,
    ckpt_path: Location | None = None,
    weights_only: bool | None = None,
    *,
    store: Location,
    name: str,
    **options: Any,
) -> None:
    """Calls `trainer.fit` from the run's newest whole checkpoint, and stores the trainer's checkpoints in that run.

    On SIGTERM or SIGUSR1, it saves and exits with 75. A run that has finished trains no further.

    It saves whenever a `ModelCheckpoint` looks at its metric. The checkpoints that such a callback ranks as its best
    stay, whatever the `keep_` options say. Your own calls of `trainer.save_checkpoint` write as usual.

    Cairn's signal handlers replace Lightning's, but under Slurm the job still requeues itself unless `auto_requeue` is
    off. A start of a finished run calls `on_train_start` and `on_train_end`, so that averaged weights are taken over
    again.

    Args:
        ckpt_path: What to go on from while the run has no checkpoint.
        store: A path, an `s3://` or `gs://` URI, or a configuration file.
        name: The run's name.
        options: Those of `cairn.Run`. Without a `keep_` option, the `ModelCheckpoint`s say which checkpoints stay.
    """
    _support.check(trainer)
    check_options(store, options)
    arguments = {"ckpt_path": ckpt_path} | ({} if weights_only is None else {"weights_only": weights_only})
    with ExitStack() as hooks:
        if not trainer.fast_dev_run:
            _Fitting(trainer, hooks, store, name, options).attach()
        trainer.fit(model, train_dataloaders, val_dataloaders, datamodule, **arguments)


class _Fitting:
    """Saves only where Lightning has done all that belongs to a batch, or to an epoch, and goes on from there.

    Lightning's own resume guesses what was left undone, and so skips or repeats a validation or a scheduler's step.
    """

    def __init__(self, trainer: Any, hooks: ExitStack, store: Location, name: str, options: Mapping[str, Any]) -> None:
        self._trainer, self._hooks = trainer, hooks
        requeue = _launcher.requeue_signal(trainer)
        signals = signals_of(options, *([requeue] if requeue else []))
        self._store, self._name, self._options = store, name, {**options, "stop_on": signals}
        self._lent = ExitStack()
        self._record: record.Record | None = None
        self._has_begun = self._has_room = self._is_resuming = self._must_save = self._is_cut_short = False
        self._switches: _leftovers.Switches = {}
        self._metrics_before: dict[str, object] = {}
        self._feeds = Feeds(trainer, signals)
        self._run: TrainerRun
        self._checkpointers: Checkpointers

    def attach(self) -> None:
        trainer, loop = self._trainer, self._trainer.fit_loop
        self._hooks.enter_context(warnings.catch_warnings())
        self._hooks.callback(self._feeds.withdraw)
        for hook in (
            wrapped(trainer._checkpoint_connector, "resume_start", self._resume),
            wrapped(trainer.strategy, "process_dataloader", self._loader),
            wrapped(loop, "setup_data", self._set_up_data),
            wrapped(loop, "run", self._train),
            wrapped(loop, "on_run_start", self._begin),
            wrapped(loop.epoch_loop, "on_run_start", self._begin_epoch),
            wrapped(loop.epoch_loop, "on_advance_end", self._end_batch),
            wrapped(loop.epoch_loop.val_loop, "run", self._validate),
            wrapped(loop, "on_advance_end", self._end_epoch),
            wrapped(loop, "on_run_end", self._end),
        ):
            self._hooks.enter_context(hook)

    def _open(self) -> None:
        """Only now has Lightning started its ranks, and taken the model's callbacks."""
        trainer, hooks = self._trainer, self._hooks
        _support.check_callbacks(trainer)
        self._checkpointers = Checkpointers(trainer)
        last, best = self._checkpointers.retention()
        place = trainer.global_rank, trainer.world_size
        run = TrainerRun(
            self._store, self._name, self._options, framework="lightning", place=place, last=last, best=best
        )
        self._run = run
        hooks.enter_context(run)
        hooks.enter_context(self._lent)
        self._checkpointers.attach(hooks)
        if run.signals:
            # Lightning's handlers would save in mid-step, or exit with 0.
            hooks.enter_context(replaced(trainer._signal_connector, "register_signal_handlers", skip))

    def _resume(self, load: Callable[..., None], earlier: object = None, **named: Any) -> None:
        self._open()
        found = None if earlier and self._run.is_new() else self._lent.enter_context(self._run.resume())
        if found is None:
            load(earlier, **named)
            # From its first batch on, the job no longer needs that file.
            self._must_save = bool(earlier)
        else:
            _files.read(self._trainer, load, _files.path_in(found), named.get("weights_only"))
            self._record = record.read(self._run, found.path)
            if self._run.rank == 0:
                _log.warning("Resuming from step %s (%s)", found.step, found.id)
        if checkpoint := self._trainer._checkpoint_connector._loaded_checkpoint:
            warnings.filterwarnings("ignore", "You're resuming from a checkpoint that ended before the epoch ended")
            of_loaders = (
                checkpoint.get("loops", {}).get("fit_loop", {}).get("state_dict", {}).pop("combined_loader", [])
            )
            self._feeds.restore(self._record.facts["feeds"] if self._record else None, of_loaders)
        if self._record:
            self._checkpointers.restore(checkpoint, self._record.facts["checkpointers"])
            self._run.spare(self._record.best)
        elif checkpoint and found is None:
            self._checkpointers.adopt(self._run, checkpoint)

    def _loader(self, process: Callable[[Any], Any], loader: Any) -> Any:
        if self._trainer.training:
            return self._feeds.stand_in(process(loader))
        shield(loader := process(loader), self._run.signals)
        return loader

    def _set_up_data(self, set_up: Callable[[], None]) -> None:
        """A `CombinedLoader` of the user's is processed again when the loaders are reloaded."""
        if self._trainer.fit_loop._should_reload_train_dl:
            self._feeds.withdraw()
        set_up()
        self._feeds.hide()

    def _limits(self) -> list[int]:
        return [self._trainer.max_epochs, self._trainer.max_steps]

    def _train(self, train: Callable[[], None]) -> None:
        loop = self._trainer.fit_loop
        is_finished = self._record is not None and self._record.facts["finished_under"] == self._limits()
        if self._record:
            is_finished |= not self._record.facts["within_epoch"] and self._is_at_limit()
            self._record.check_settings(self._run, _settings_of(self._trainer), is_finished)
        if is_finished:
            loop.setup_data()
        else:
            train()
        if self._record and not self._has_begun:
            if self._run.rank == 0:
                _log.warning("The run %s has finished, at step %d", self._name, self._trainer.global_step)
            # What is done at the end of training, such as taking averaged weights, is in no checkpoint.
            loop.on_run_start()
            loop.on_run_end()

    def _begin(self, begin: Callable[[], None]) -> None:
        self._switches = _leftovers.switches_of(self._trainer.lightning_module)
        begin()
        self._lent.close()
        self._has_begun, self._is_resuming = True, self._record is not None
        if self._record and not self._record.facts["within_epoch"]:
            self._go_on(self._record)

    def _end(self, end: Callable[[], None]) -> None:
        self._exit_on_notice()
        self._checkpointers.bring_back(self._run)
        self._exit_on_notice()
        end()

    def _exit_on_notice(self) -> None:
        """The rest of the script would be killed. The next start finds the run finished, and does that."""
        if self._run.must_stop(last_chance=True):
            self._exit(_launcher.take_over_ranks(self._trainer))

    def _go_on(self, stored: record.Record) -> None:
        loop, facts = self._trainer.fit_loop, stored.facts
        for each in loop, loop.epoch_loop, loop.epoch_loop.val_loop:
            each.on_iteration_done()
        self._is_resuming = False
        _leftovers.restore(self._trainer, facts["leftovers"], stored.is_own, facts["within_epoch"])
        self._metrics_before = dict(self._trainer.callback_metrics)
        if facts["within_epoch"] and stored.is_own:
            results = loop.epoch_loop._results
            summing = _leftovers.summing_on(results, facts["leftovers"]["sums"])
            self._hooks.enter_context(wrapped(results, "update_metrics", summing))
        if stored.random:
            _random.set_states(stored.random)

    def _begin_epoch(self, begin: Callable[[Any], None], fetcher: Any) -> None:
        self._feeds.begin_epoch()
        begin(fetcher)
        if not self._feeds.has_begun:
            iter(fetcher)
            fetcher.fetched += self._trainer.fit_loop.epoch_loop.batch_progress.current.ready
        if self._is_resuming and self._record:
            self._go_on(self._record)

    def _validate(self, validate: Callable[[], Any]) -> Any:
        """A loader's workers that stay draw their seed only in a process's first validation."""
        before = dict(self._trainer.callback_metrics)
        with _random.host_preserved():
            result = validate()
        if not self._trainer.sanity_checking:
            self._run.measured(self._trainer.global_step, self._metrics_since(before))
        return result

    def _metrics_since(self, before: Mapping[str, object]) -> dict[str, object]:
        return {name: each for name, each in self._trainer.callback_metrics.items() if each is not before.get(name)}

    def _end_batch(self, end: Callable[[Any], None], fetcher: Any) -> None:
        trainer, loop = self._trainer, self._trainer.fit_loop.epoch_loop
        # Lightning validates once more before it stops, which a job that was not stopped would not have done.
        stops, trainer.should_stop = trainer.should_stop, False
        end(fetcher)
        trainer.should_stop |= stops
        self._is_cut_short = loop.done and not (loop._is_training_done or self._has_stopped_early())
        if self._is_cut_short or not loop.done:
            self._pause(within_epoch=True, is_last=self._is_cut_short)

    def _end_epoch(self, end: Callable[[], None]) -> None:
        self._feeds.end_epoch()
        end()
        if not self._is_cut_short:
            self._pause(within_epoch=False, is_last=self._is_at_limit() or self._stops())

    def _is_at_limit(self) -> bool:
        trainer = self._trainer
        return bool(0 <= trainer.max_epochs <= trainer.current_epoch or 0 <= trainer.max_steps <= trainer.global_step)

    def _stops(self) -> bool:
        return bool(self._trainer.should_stop and self._trainer.fit_loop._can_stop_early)

    def _has_stopped_early(self) -> bool:
        """A stop for any other reason, such as a limit on time, leaves the run unfinished."""
        return self._stops() and any(_has_run_out_of_patience(each) for each in self._trainer.callbacks)

    def _pause(self, within_epoch: bool, is_last: bool) -> None:
        trainer = self._trainer
        if not self._has_room and any(each.state for each in trainer.optimizers):
            self._has_room = True
            moments = (
                value for each in trainer.optimizers for state in each.state.values() for value in state.values()
            )
            model = trainer.lightning_module
            self._run.expect([*model.parameters(), *model.buffers(), *moments] if self._run.rank == 0 else [])
        stop = not is_last and self._run.must_stop()
        ranks = _launcher.take_over_ranks(trainer) if stop else []
        if stop or is_last or self._must_save or self._checkpointers.is_due:
            self._save(within_epoch, wait=stop or is_last)
        self._checkpointers.pass_over()
        self._metrics_before = dict(trainer.callback_metrics)
        if stop:
            self._exit(ranks)

    def _save(self, within_epoch: bool, wait: bool) -> None:
        trainer, self._must_save = self._trainer, False
        # A validation's metrics stay until the next, and do not describe the weights of a later step.
        fresh = self._metrics_since(self._metrics_before)

        def amend(checkpoint: dict[str, Any]) -> None:
            loops = checkpoint["loops"]["fit_loop"]
            if states := self._feeds.states_for_lightning(within_epoch):
                loops["state_dict"]["combined_loader"] = states
            if not within_epoch:
                progress = loops["epoch_loop.batch_progress"]
                progress |= {"current": dict.fromkeys(progress["current"], 0), "is_last_batch": False}

        def write(files: HeldFiles) -> list[Any]:
            _files.write(trainer, files, amend)
            facts = {
                "within_epoch": within_epoch,
                "finished_under": self._limits() if self._has_stopped_early() else None,
                "feeds": self._feeds.state(within_epoch),
                "checkpointers": self._checkpointers.state(),
                "leftovers": _leftovers.capture(trainer, self._switches),
            }
            record.write(self._run, files, facts, _settings_of(trainer))
            return []

        metrics, weights = self._checkpointers.take_due(fresh), trainer.lightning_module.parameters()
        first = {"optimizer": trainer.optimizers[0]} if trainer.optimizers else {}
        labels = _labels.of(first, _labels.batch_size_of(trainer.train_dataloader), _package_of(trainer))
        self._run.save_files(trainer.global_step, write, metrics=metrics, weights=weights, labels=labels, wait=wait)

    def _exit(self, ranks: list[Any]) -> None:
        heard = {number for each in self._run.gather(sorted(self._run.received)) for number in each}
        self._run.close()
        if self._run.rank == 0 and _launcher.requeue_signal(self._trainer) in heard:
            _launcher.requeue()
        self._hooks.callback(_launcher.await_ranks, ranks)
        self._run.exit_preempted(self._trainer.global_step)


def _package_of(trainer: Any) -> str:
    """Lightning has two, and a script may have its own kind of trainer."""
    return str(type(trainer.fit_loop).__module__.partition(".")[0])


def _settings_of(trainer: Any) -> dict[str, object]:
    """The numbers that tell one experiment from the next."""
    known = {**getattr(trainer.datamodule, "hparams", {}), **trainer.lightning_module.hparams}
    return {
        str(name): each for name, each in known.items() if type(each) in (int, float) and "workers" not in str(name)
    }


def _has_run_out_of_patience(callback: Any) -> bool:
    if not _support.is_a(callback, "EarlyStopping"):
        return False
    return bool(
        callback.stopped_epoch
        or callback.wait_count >= callback.patience
        or getattr(callback, "stopping_reason_message", None)
    )
