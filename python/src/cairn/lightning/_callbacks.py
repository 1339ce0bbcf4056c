"""What the trainer's `ModelCheckpoint`s ask for. They keep their books, and Cairn keeps their files."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from cairn._trainers import best
from cairn._trainers.held import HeldFiles
from cairn._trainers.hooks import replaced, skip, wrapped
from cairn._trainers.run import ONLY_BEST, Best, TrainerRun
from cairn.lightning._support import is_a

FILE = "model.ckpt"

_PATHS = "best_model_path", "kth_best_model_path", "last_model_path"

_log = logging.getLogger("cairn")


def _best_of(callback: Any) -> Best | None:
    return Best(callback.monitor, callback.mode, max(callback.save_top_k, 1)) if callback.monitor else None


def _files_of(callback: Any) -> list[str]:
    return [path for path in (*callback.best_k_models, callback.best_model_path) if path]


def _why_it_writes(callback: Any, trainer: Any) -> str | None:
    """Says what needs a callback's own files while training goes on, if anything does."""
    if not type(callback)._save_checkpoint.__module__.endswith(".callbacks.model_checkpoint"):
        return f"{type(callback).__name__} has its own _save_checkpoint"
    if "://" in str(callback.dirpath):
        return "A ModelCheckpoint has a remote dirpath"
    uploads = (each for each in trainer.loggers if getattr(each, "_log_model", False))
    return next((f"{type(each).__name__} logs the model" for each in uploads), None)


class Checkpointers:
    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._all = [each for each in trainer.callbacks if is_a(each, "ModelCheckpoint")]
        self._held: list[Any] = []
        # For each callback, the step of each file that it believes in, by its path within its directory.
        self._steps: dict[str, dict[str, int]] = {each.state_key: {} for each in self._all}
        self._saved_step = 0
        self.is_due = False
        # The monitored metrics that the due save competes with, and those of a file that was asked for.
        self._weighed: set[str] = set()
        self._scores: dict[str, object] = {}

    def retention(self) -> tuple[int | None, list[Best]]:
        keeps_all = not self._all or any(each.save_top_k == -1 for each in self._all)
        return None if keeps_all else 1, [rule for each in self._all if each.save_top_k and (rule := _best_of(each))]

    def attach(self, hooks: ExitStack) -> None:
        if not self._all and self._trainer.is_global_zero:
            _log.warning("The trainer has no ModelCheckpoint, so Cairn saves only on a signal and at the end")
        for callback in self._all:
            if not (reason := _why_it_writes(callback, self._trainer)):
                self._held.append(callback)
                hooks.enter_context(wrapped(callback, "file_exists", self._exists))
                hooks.enter_context(replaced(callback, "_link_checkpoint", skip))
            elif self._trainer.is_global_zero:
                _log.warning("%s, so the trainer writes its own files too, and training waits for that", reason)
            hooks.enter_context(wrapped(callback, "_save_topk_checkpoint", self._weighing(callback)))
            hooks.enter_context(wrapped(callback, "_save_checkpoint", self._asking(callback)))

    def _exists(self, exists: Callable[..., bool], path: str, trainer: Any) -> bool:
        """A callback gives a file another name if it finds the first one taken."""
        return exists(path, trainer) or any(path in (*_files_of(each), each.last_model_path) for each in self._held)

    def _weighing(self, callback: Any) -> Callable[..., None]:
        def weigh(original: Callable[..., None], *arguments: Any, **named: Any) -> None:
            # A job that has stopped improving must not lose all its work since the best.
            self.is_due |= self._trainer.global_step != self._saved_step
            self._weighed.add(callback.monitor)
            original(*arguments, **named)

        return weigh

    def _asking(self, callback: Any) -> Callable[..., None]:
        def ask(original: Callable[..., None], trainer: Any, path: str) -> None:
            if trainer.interrupted:
                return original(trainer, path)
            self.is_due = True
            self._steps[callback.state_key][os.path.relpath(path, callback.dirpath)] = trainer.global_step
            if path in callback.best_k_models:
                self._scores[callback.monitor] = callback.best_k_models[path]
            if callback not in self._held:
                return original(trainer, path)
            with replaced(trainer, "save_checkpoint", skip):
                original(trainer, path)

        return ask

    def take_due(self, fresh: dict[str, object]) -> dict[str, object]:
        """Returns the metrics of the save that is made now. Only a save that a callback has weighed may be its best."""
        unweighed = {each.monitor for each in self._all} - self._weighed
        metrics = {name: value for name, value in fresh.items() if name not in unweighed} | self._scores
        self.is_due, self._saved_step = False, self._trainer.global_step
        self.pass_over()
        return metrics

    def pass_over(self) -> None:
        self._weighed, self._scores = set(), {}

    def state(self) -> dict[str, Any]:
        for each in self._all:
            wanted = {os.path.relpath(path, each.dirpath) for path in _files_of(each)}
            self._steps[each.state_key] = {
                path: step for path, step in self._steps[each.state_key].items() if path in wanted
            }
        return {"steps": self._steps, "saved_at": {each.state_key: each._last_global_step_saved for each in self._all}}

    def restore(self, checkpoint: dict[str, Any], own: dict[str, Any]) -> None:
        """A logger gives each start another directory, and a callback would then forget its best."""
        self._steps, self._saved_step = self._steps | own["steps"], checkpoint["global_step"]
        for callback in self._all:
            callback._last_global_step_saved = own["saved_at"].get(callback.state_key, 0)
            if state := checkpoint["callbacks"].get(callback.state_key):
                _move(state, callback.dirpath)

    def adopt(self, run: TrainerRun, checkpoint: dict[str, Any]) -> None:
        """Stores the best files that a checkpoint of before Cairn knows of, where they are on the chief's disk."""
        for callback in self._held:
            state = checkpoint.get("callbacks", {}).get(callback.state_key)
            if not (callback.monitor and state and state["best_model_score"] is not None):
                continue
            path = Path(state["best_model_path"]).absolute()
            step = run.gather(_step_of(path) if run.rank == 0 and path.is_file() else None)[0]
            if step is None:
                _log.warning("The job's best file so far, %s, is not on this disk, so Cairn cannot keep it", path)
                continue

            def link(files: HeldFiles, path: Path = path) -> list[Path]:
                if run.rank == 0:
                    (files.directory / FILE).symlink_to(path)
                return []

            run.save_files(
                step, link, metrics={callback.monitor: state["best_model_score"]}, labels=ONLY_BEST, wait=True
            )
            _move(state, callback.dirpath)
            self._steps[callback.state_key][os.path.relpath(state["best_model_path"], callback.dirpath)] = step

    def bring_back(self, run: TrainerRun) -> None:
        """Puts each callback's best and last file where it would have left them."""
        for callback in self._held if run.rank == 0 else ():
            path, score = callback.best_model_path, callback.best_model_score
            if (
                path
                and (step := self._steps[callback.state_key].get(os.path.relpath(path, callback.dirpath))) is not None
            ):
                _fetch(run, best.Wanted(step, _best_of(callback), None if score is None else float(score)), path)
            if callback.save_last:
                usual = callback.format_checkpoint_name({}, callback.CHECKPOINT_NAME_LAST)
                callback.last_model_path = callback.last_model_path or usual
                _fetch(run, best.Wanted(self._trainer.global_step), callback.last_model_path)


def _step_of(file: Path) -> int:
    return int(torch.load(file, map_location="cpu", mmap=True, weights_only=False)["global_step"])


def _move(state: dict[str, Any], directory: str) -> None:
    def moved(path: str) -> str:
        is_within = path and Path(path).is_relative_to(state["dirpath"])
        return os.path.join(directory, os.path.relpath(path, state["dirpath"])) if is_within else path

    state["best_k_models"] = {moved(path): score for path, score in state["best_k_models"].items()}
    state |= {name: moved(state[name]) for name in _PATHS} | {"dirpath": directory}


def _fetch(run: TrainerRun, wanted: best.Wanted, target: str) -> None:
    with best.fetch(run, wanted) as found:
        if found:
            best.copy_out(found.path / FILE, Path(target))
