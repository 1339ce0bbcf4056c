"""The objects of a `State`, and what it learns from watching their optimizers."""

import functools
import logging
import re
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_post_hook

from cairn._run import Run
from cairn.torch import _optimizers, _tensors
from cairn.torch._objects import Model, Part, part_of
from cairn.torch._optimizers import GRADIENTS, Gradients, OptimizerPart
from cairn.torch._snapshots import Snapshots, gpu_of

_OF_SCHEDULERS = "last_epoch", "get_last_lr", "base_values"

_log = logging.getLogger("cairn")


def _collector(optimizers: weakref.WeakSet[Optimizer]) -> Callable[..., None]:
    """This hook lasts as long as the run, and so must not hold the model."""
    hook: Callable[..., None] = torch.compiler.disable(lambda optimizer, *_: optimizers.add(optimizer))  # type: ignore[no-untyped-call]
    return hook


class Contents:
    def __init__(self, run: Run, objects: Mapping[str, object]) -> None:
        self._run, self._snapshots = run, Snapshots.of(run)
        self.parts = [self._part(name, value) for name, value in objects.items() if value is not None]
        if not self.parts:
            raise ValueError("Name what is to be saved, as in State(run, model=model, optimizer=optimizer)")
        self._optimizers = [part for part in self.parts if isinstance(part, OptimizerPart)]
        self.parts.append(Gradients(self._optimizers))
        self._schedulers: list[Any] = [value for value in objects.values() if hasattr(value, "last_epoch")]
        self._has_scheduler = any(hasattr(each, name) for each in objects.values() for name in _OF_SCHEDULERS)
        self._steps = {id(part.optimizer): 0 for part in self._optimizers}
        self._names = functools.cache(lambda: _optimizers.names_in(self.parts))
        with torch.no_grad():
            # What cannot be stored is refused now, and not after hours of training.
            for part in self.parts:
                part.flatten()
        for part in self._optimizers:
            self._watch(part.optimizer)
        self._omitted: dict[str, bool] = {}
        self._strangers: weakref.WeakSet[Optimizer] = weakref.WeakSet()
        run._resources.callback(register_optimizer_step_post_hook(_collector(self._strangers)).remove)
        self.make_room()

    def warn_of_omissions(self) -> None:
        """Some jobs want only their weights saved, so these are no errors."""
        held = [getattr(part.optimizer, "optimizer", part.optimizer) for part in self._optimizers]
        for optimizer in self._strangers:
            trained = _optimizers.trained_by(optimizer)
            if optimizer not in held and optimizer.state and any(id(each) in self._names() for each in trained):
                self._omitted.setdefault(f"The {type(optimizer).__name__} that trains the model", False)
        if not self._has_scheduler and any("initial_lr" in each.param_groups[0] for each in held):
            self._omitted.setdefault("The optimizer's scheduler", False)
        for what in [what for what, told in self._omitted.items() if not told]:
            self._omitted[what] = True
            _log.warning("%s is not in the State, so a resume would start it anew", what)

    def optimizers(self) -> dict[str, Optimizer]:
        return {part.name: part.optimizer for part in self._optimizers}

    def refresh(self) -> None:
        """The script may have replaced tensors since the last call."""
        self._names.cache_clear()

    def progress(self) -> object:
        """Changes whenever an optimizer or a scheduler steps."""
        return [*self._steps.values(), *(each.last_epoch for each in self._schedulers)]

    def _part(self, name: str, value: object) -> Part:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.]{0,99}", name) or name == GRADIENTS:
            raise ValueError(
                f"{name!r:.200} cannot name an object. Use letters, digits and underscores, but not 'gradients'"
            )
        if isinstance(value, Optimizer):
            return OptimizerPart(name, value, lambda: self._names())
        return part_of(name, value)

    def _watch(self, optimizer: Optimizer) -> None:
        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def before(*_: object) -> None:
            self._snapshots.copier.before_step()

        @torch.compiler.disable  # type: ignore[untyped-decorator]
        def after(*_: object) -> None:
            _optimizers.mark_used(optimizer)
            self._steps[id(optimizer)] += 1
            if self._steps[id(optimizer)] == 1:
                self.make_room()

        # Accelerate's wrapper takes no hooks.
        inner = getattr(optimizer, "optimizer", optimizer)
        for hook in inner.register_step_pre_hook(before), inner.register_step_post_hook(after):
            self._run._resources.callback(hook.remove)

    def stepped(self) -> Iterator[Tensor]:
        for part in self._optimizers:
            for parameter in _optimizers.trained_by(part.optimizer):
                yield parameter
                yield from (
                    each for each in part.optimizer.state.get(parameter, {}).values() if isinstance(each, Tensor)
                )

    @torch.no_grad()
    def make_room(self) -> None:
        """Has the snapshot's memory ready before the first save. An optimizer shows its size only at its first step."""
        models = (part.module for part in self.parts if isinstance(part, Model))
        held = (tensor for model in models for tensor in (*model.parameters(), *model.buffers()))
        tensors = {id(each): each for each in (*held, *self.stepped()) if not _tensors.why_unfit(each)}.values()
        whole = [tensor.nbytes for tensor in tensors if not _tensors.is_sliced(tensor)]
        sliced = sum(_tensors.local(tensor).nbytes for tensor in tensors if _tensors.is_sliced(tensor))
        share = min(sum(whole), sum(whole) // self._run.world_size + max(whole, default=0))
        self._snapshots.expect(self._run, sliced + share + 64 * len(tensors) + (1 << 20), gpu_of(tensors))
