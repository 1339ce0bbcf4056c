"""An optimizer's state, under the names of its parameters, and the gradients that it has yet to use."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from cairn.torch import _tensors, _values
from cairn.torch._objects import Load, Part, is_reference

GRADIENTS = "gradients"

# A gradient's version, at the step that used it.
_USED = "_cairn_used"

Names = Callable[[], dict[int, str]]


def names_in(parts: Sequence[Part]) -> dict[int, str]:
    """Names each parameter, by its id. Those of any object but `model` have the object's name in front."""
    names: dict[int, str] = {}
    for part in sorted(parts, key=lambda part: (part.name != "model", part.name)):
        for name, tensor in part.parameters():
            names.setdefault(id(tensor), name if part.name == "model" else f"{part.name}/{name}")
    return names


def trained_by(optimizer: Optimizer) -> Iterator[Tensor]:
    return (parameter for group in optimizer.param_groups for parameter in group["params"])


def _named(name: str, optimizer: Optimizer, names: dict[int, str]) -> dict[str, Tensor]:
    for parameter in trained_by(optimizer):
        if id(parameter) not in names:
            raise ValueError(
                f"{name} trains a tensor of the shape {list(parameter.shape)} that none of the state's objects has,"
                " so it would not be saved. Give State the module that has it, or a dict with the tensor."
                " If the model was sharded or replaced, make the optimizer after that"
            )
    return {names[id(parameter)]: parameter for parameter in trained_by(optimizer)}


class OptimizerPart(Part):
    def __init__(self, name: str, optimizer: Optimizer, names: Names) -> None:
        # Accelerate wraps an optimizer.
        kind = type(getattr(optimizer, "optimizer", optimizer)).__name__
        super().__init__(name, kind, self._state, optimizer.load_state_dict)
        self.optimizer, self._names = optimizer, names

    def parameters(self) -> Iterator[tuple[str, Tensor]]:
        return iter(())

    def _parameters(self) -> dict[str, Tensor]:
        return _named(self.name, self.optimizer, self._names())

    def _groups(self) -> list[list[str]]:
        names = {id(parameter): name for name, parameter in self._parameters().items()}
        return [[names[id(parameter)] for parameter in group["params"]] for group in self.optimizer.param_groups]

    def _state(self) -> dict[str, Any]:
        state, groups = self.optimizer.state_dict(), self._groups()
        if not {"state", "param_groups"} <= state.keys():
            raise _values.refusal((self.name,), "an optimizer whose state_dict lacks 'state' or 'param_groups'")
        pairs = list(zip(state["param_groups"], groups, strict=True))
        names = {number: name for group, own in pairs for number, name in zip(group["params"], own, strict=True)}
        return state | {
            "state": {names.get(number, number): each for number, each in state["state"].items()},
            "param_groups": [group | {"params": own} for group, own in pairs],
        }

    def check(self, load: Load) -> None:
        live, stored = self._groups(), [group["params"] for group in load.outline()["param_groups"]]
        if len(live) != len(stored):
            load.differences.append(f"it has {len(live)} parameter groups here, but {len(stored)} there")
        else:
            for number, (own, other) in enumerate(zip(live, stored, strict=True)):
                load.compare_names(dict.fromkeys(own), dict.fromkeys(other), f"in group {number}, ")

    def prepare(self, load: Load) -> None:
        stored = load.outline()["state"]
        for name, parameter in self._parameters().items():
            live = self.optimizer.state.get(parameter, {})
            for key, value in stored.get(name, {}).items():
                if is_reference(value) and load.fits(value, live.get(key)):
                    load.into(value, live[key])
                for reference in _values.references(value):
                    load.allocate(reference, parameter)
        for reference in _values.references(load.tree):
            load.allocate(reference)

    def finish(self, load: Load) -> None:
        state, groups = load.state(), self._groups()
        numbers = {name: number for number, name in enumerate(name for group in groups for name in group)}
        pairs = zip(state["param_groups"], groups, strict=True)
        self._put(
            state
            | {
                "state": {numbers.get(name, name): each for name, each in state["state"].items()},
                "param_groups": [group | {"params": [numbers[name] for name in own]} for group, own in pairs],
            }
        )
        # PyTorch has cast all state to its parameter's type, which rounds the float32 state of a bf16 model.
        for name, parameter in self._parameters().items():
            live = self.optimizer.state.get(parameter, {})
            for key, value in state["state"].get(name, {}).items():
                if key in live and (not isinstance(value, Tensor) or value.dtype != live[key].dtype):
                    live[key] = value


def mark_used(optimizer: Optimizer) -> None:
    for parameter in trained_by(optimizer):
        if (gradient := parameter.grad) is not None:
            setattr(gradient, _USED, _version(gradient))


def _version(gradient: Tensor) -> tuple[int, int]:
    """FSDP2 adds to a DTensor's own elements directly."""
    return gradient._version, getattr(gradient, "_local_tensor", gradient)._version


class Gradients(Part):
    """What has been accumulated since the last step. A gradient that a step has used is None here, and zero later."""

    def __init__(self, optimizers: Sequence[OptimizerPart]) -> None:
        super().__init__(GRADIENTS, GRADIENTS, self._pending, self._set)
        self._optimizers = optimizers

    def parameters(self) -> Iterator[tuple[str, Tensor]]:
        return iter(())

    def _parameters(self) -> dict[str, Tensor]:
        return {name: each for part in self._optimizers for name, each in part._parameters().items()}

    def _pending(self) -> dict[str, object]:
        gradients = ((name, parameter.grad) for name, parameter in self._parameters().items())
        return {name: _unused(each) for name, each in gradients if each is not None}

    def _set(self, gradients: dict[str, Any]) -> None:
        for name, parameter in self._parameters().items():
            if name not in gradients:
                parameter.grad = None
            elif gradients[name] is None:
                # An optimizer steps on zeros, and passes over None.
                parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.zero_()
                setattr(parameter.grad, _USED, _version(parameter.grad))
            elif isinstance(gradients[name], dict):
                parameter.grad = _partial(parameter, **gradients[name])
            else:
                parameter.grad = gradients[name]
                setattr(parameter.grad, _USED, None)

    def prepare(self, load: Load) -> None:
        parameters = self._parameters()
        for name, value in load.outline().items():
            parameter = parameters[name]
            if not is_reference(value):
                for reference in _values.references(value):
                    load.allocate(reference, _tensors.local(parameter))
            elif (
                parameter.grad is not None
                and not _tensors.why_unfit(parameter.grad)
                and load.fits(value, parameter.grad)
            ):
                load.into(value, parameter.grad)
            else:
                load.allocate(value, parameter)


def _unused(gradient: Any) -> object:
    if getattr(gradient, _USED, None) == _version(gradient):
        return None
    if _tensors.is_sliced(gradient) and any(each.is_partial() for each in gradient.placements):
        # Under sequence parallelism, each rank has a term of the sum.
        return {"term": gradient.to_local(), "ways": [getattr(each, "reduce_op", None) for each in gradient.placements]}
    return gradient


def _partial(parameter: Any, term: Tensor, ways: list[str | None]) -> Tensor:
    from torch.distributed.tensor import DTensor, Partial

    placements = [Partial(way) if way else own for way, own in zip(ways, parameter.placements, strict=True)]
    return DTensor.from_local(term, parameter.device_mesh, placements, shape=parameter.shape, stride=parameter.stride())
