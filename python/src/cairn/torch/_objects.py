"""The kinds of object in a `State`: how each gives its state, and takes a stored one back."""

import random
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from cairn.torch import _tensors, _values
from cairn.torch._values import Json, Path

Role = Literal["TRAINED", "FROZEN", "BUFFER", "OTHER"]

_REPLICATORS = nn.parallel.DistributedDataParallel, nn.DataParallel


class Stored(NamedTuple):
    dtype: str
    shape: _tensors.Shape

    @staticmethod
    def like(tensor: Tensor) -> "Stored":
        return Stored(_tensors.DTYPE_NAMES.get(tensor.dtype, str(tensor.dtype)), tuple(tensor.shape))

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


class Flat(NamedTuple):
    """An object's state, as JSON that refers to tensors by name. Tensors that are tied have one name."""

    tree: Json
    tensors: dict[str, Tensor]


def flatten(name: str, state: object) -> Flat:
    tensors: dict[str, Tensor] = {}
    names: dict[object, str] = {}

    def keep(path: Path, tensor: Tensor) -> Json:
        identity = _tensors.identity(tensor)
        if identity not in names:
            key = ".".join(map(str, path[1:])) or name
            while key in tensors or key == "__metadata__":
                key += "_"
            names[identity], tensors[key] = key, tensor
        return {"$tensor": names[identity], "device": tensor.device.type}

    return Flat(_values.encode(state, (name,), keep), tensors)


class Load:
    """One object's stored state, and the tensors that it is read into."""

    def __init__(self, tree: Json, stored: Mapping[str, Stored]) -> None:
        self.tree, self.stored = tree, stored
        self.targets: dict[str, list[Tensor]] = {}
        self.differences: list[str] = []

    def outline(self) -> Any:
        """Returns the state with references in the place of tensors."""
        return _values.decode(self.tree)

    def state(self) -> Any:
        return _values.decode(self.tree, lambda reference: self.targets[reference["$tensor"]][0])

    def into(self, reference: Json, tensor: Tensor) -> None:
        targets = self.targets.setdefault(reference["$tensor"], [])
        if all(_tensors.identity(tensor) != _tensors.identity(other) for other in targets):
            targets.append(tensor)

    def fits(self, reference: Json, tensor: object) -> bool:
        return isinstance(tensor, Tensor) and Stored.like(tensor) == self.stored[reference["$tensor"]]

    def allocate(self, reference: Json, like: object = None) -> None:
        """Makes a new tensor, with the device, strides and placement of a related one if there is one."""
        dtype, shape = self.stored[reference["$tensor"]]
        on_host = reference["device"] == "cpu"
        if reference["$tensor"] in self.targets:
            return
        if isinstance(like, Tensor) and like.shape == shape and (shape or not on_host or _tensors.is_sliced(like)):
            tensor = torch.empty_like(like, dtype=_tensors.DTYPES[dtype])
        else:
            gpu = "cuda" if reference["device"] == "cuda" and torch.cuda.is_available() else "cpu"
            device = like.device if isinstance(like, Tensor) and not on_host else torch.device(gpu)
            tensor = torch.empty(shape, dtype=_tensors.DTYPES[dtype], device=device)
        self.into(reference, tensor)

    def compare_names(self, live: Any, stored: Any, where: str = "") -> None:
        self.differences += [f"{where}{name} is here, but not stored" for name in live if name not in stored]
        self.differences += [f"{where}{name} is stored, but not here" for name in stored if name not in live]


def is_reference(value: object) -> bool:
    return isinstance(value, dict) and "$tensor" in value


class Part:
    """Any object that gives a state, and takes one. It gets new tensors."""

    def __init__(self, name: str, kind: str, get: Callable[[], Any], put: Callable[[Any], object]) -> None:
        self.name, self.kind, self._get, self._put = name, kind, get, put

    def flatten(self) -> Flat:
        return flatten(self.name, self._get())

    def role(self, name: str, tensor: Tensor) -> Role:
        return "OTHER"

    def parameters(self) -> Iterator[tuple[str, Tensor]]:
        """Gives the tensors that an optimizer may train."""
        return ((name, tensor) for name, tensor in self.flatten().tensors.items() if tensor.requires_grad)

    def check(self, load: Load) -> None:
        """Notes what keeps the stored state from being loaded. It changes and allocates nothing."""
        for name, tensor in self.parameters():
            if name in load.stored and Stored.like(tensor) != load.stored[name]:
                load.differences.append(f"{name} is {Stored.like(tensor)} here, but {load.stored[name]} there")

    def prepare(self, load: Load) -> None:
        """Chooses the tensors to read into."""
        live = self.flatten().tensors
        for reference in _values.references(load.tree):
            tensor = live.get(reference["$tensor"])
            if tensor is not None and tensor.requires_grad and tensor.is_leaf and load.fits(reference, tensor):
                load.into(reference, tensor)
            else:
                load.allocate(reference, tensor)

    def finish(self, load: Load) -> None:
        self._put(load.state())


class Model(Part):
    """A module, which is loaded in place. Its names are those that it has without DDP and `torch.compile`."""

    def __init__(self, name: str, module: nn.Module) -> None:
        super().__init__(name, "module", self._state, module.load_state_dict)
        self.module = module
        self._plain: dict[str, str] = {}

    def bare(self) -> nn.Module:
        module: Any = self.module
        while isinstance(module, _REPLICATORS) or "_orig_mod" in module._modules:
            module = module.module if isinstance(module, _REPLICATORS) else module._orig_mod
        bare: nn.Module = module
        return bare

    def _plain_names(self, keys: Mapping[str, object]) -> dict[str, str]:
        if keys.keys() != self._plain.keys():
            wrapped = {
                f"{place}.module".removeprefix(".")
                for place, module in self.module.named_modules(remove_duplicate=False)
                if isinstance(module, _REPLICATORS)
            }
            self._plain = {}
            for key in keys:
                words = key.split(".")
                kept = (word for n, word in enumerate(words, 1) if ".".join(words[:n]) not in wrapped)
                self._plain[key] = ".".join(word for word in kept if word != "_orig_mod")
        return self._plain

    def _state(self) -> dict[str, Any]:
        state = self.module.state_dict(keep_vars=True)
        names = self._plain_names(state)
        return {names[key]: value for key, value in state.items()}

    def role(self, name: str, tensor: Tensor) -> Role:
        if isinstance(tensor, nn.Parameter):
            return "TRAINED" if tensor.requires_grad else "FROZEN"
        return "OTHER" if "_extra_state" in name else "BUFFER"

    def parameters(self) -> Iterator[tuple[str, Tensor]]:
        return ((name, tensor) for name, tensor in self._state().items() if isinstance(tensor, nn.Parameter))

    def _tensors(self) -> dict[str, Tensor]:
        """Returns those that are filled in place. Extra state, and an observer of quantization, may have any shape."""
        modules = self.module.named_modules()
        observers = {
            id(each) for _, module in modules if hasattr(module, "calculate_qparams") for each in module.buffers()
        }
        return {
            name: each
            for name, each in self._state().items()
            if isinstance(each, Tensor) and id(each) not in observers and not name.endswith("_extra_state")
        }

    def check(self, load: Load) -> None:
        stored = load.outline()
        load.compare_names(self._state(), stored)
        sources: dict[object, str] = {}
        for name, tensor in self._tensors().items():
            if fault := _tensors.why_unfit(tensor):
                load.differences.append(f"{name} is {fault}")
            elif is_reference(stored.get(name)):
                source = stored[name]["$tensor"]
                if not load.fits(stored[name], tensor):
                    load.differences.append(f"{name} is {Stored.like(tensor)} here, but {load.stored[source]} there")
                elif (other := sources.setdefault(_tensors.identity(tensor), source)) != source:
                    load.differences.append(f"{name} is tied to {other} here, but not there")
            elif name in stored:
                load.differences.append(f"{name} is a tensor here, but not there")

    def prepare(self, load: Load) -> None:
        stored = load.outline()
        for name, tensor in self._tensors().items():
            load.into(stored[name], tensor)
        for reference in _values.references(load.tree):
            load.allocate(reference)

    def finish(self, load: Load) -> None:
        """The tensors are in place. This is for a module's hooks and extra state, and copies nothing."""
        state, stored = self.module.state_dict(), load.state()
        for key, name in self._plain_names(state).items():
            state[key] = stored[name]
        self._put(state)


def _generator(value: Any) -> tuple[Callable[[], Any], Callable[[Any], object]] | None:
    numpy = sys.modules.get("numpy")
    if isinstance(value, torch.Generator) or (numpy and isinstance(value, numpy.random.RandomState)):
        return value.get_state, value.set_state
    if isinstance(value, random.Random):
        return value.getstate, value.setstate
    if numpy and isinstance(value, numpy.random.Generator):
        return lambda: value.bit_generator.state, lambda state: setattr(value.bit_generator, "state", state)
    return None


def part_of(name: str, value: Any) -> Part:
    if isinstance(value, nn.Module):
        return Model(name, value)
    if hasattr(value, "state_dict") and hasattr(value, "load_state_dict"):
        # A scheduler would take another kind's state without a word.
        is_scheduler = isinstance(value, torch.optim.lr_scheduler.LRScheduler)
        return Part(name, type(value).__name__ if is_scheduler else "object", value.state_dict, value.load_state_dict)
    if isinstance(value, dict):
        if hasattr(value, "_metadata") or value.keys() & {"param_groups", "base_lrs", "_last_lr", "_growth_tracker"}:
            raise TypeError(f"{name} is a state_dict, which is a copy of one moment. Give the object itself")
        return Part(name, "dict", lambda: dict(value), value.update)
    if ways := _generator(value):
        return Part(name, "generator", *ways)
    raise TypeError(
        f"{name} is a {type(value).__name__}, which has no state_dict and load_state_dict."
        " Put plain values and tensors into a dict, which a resume updates"
    )
