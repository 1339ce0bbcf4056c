"""Turns a state dictionary into JSON and back, with every type as it was. Nothing is pickled.

What JSON lacks is an object with a key that starts with `$`, such as `{"$tuple": [0.9, 0.999]}`.
"""

import importlib
import math
import sys
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from cairn.torch import _tensors

Json = Any

# An object's name, and then the keys that lead to a value in its state.
Path = tuple[object, ...]

_SEQUENCES: dict[str, Any] = {"$tuple": tuple, "$set": set, "$frozenset": frozenset, "$size": torch.Size}
_MAPPINGS: dict[str, Any] = {"$dict": dict, "$ordered": OrderedDict, "$counter": Counter}
_FACTORIES: dict[str, Any] = {kind.__name__: kind for kind in (list, dict, set, int, float)}
_TAGS = {kind: tag for tag, kind in (_SEQUENCES | _MAPPINGS).items()}
_PLAIN = (type(None), bool, int, str)
_MOST_DEPTH = 100


def refusal(path: Path, what: str) -> TypeError:
    place = str(path[0]) + "".join(f"[{key!r:.200}]" for key in path[1:12])
    return TypeError(f"Cannot save {place}: it is {what}")


def inline(path: Path, tensor: Tensor) -> Json:
    """Keeps a small tensor within the JSON."""
    content = b64encode(_tensors.to_bytes(tensor)).decode()
    return {"$elements": content, "dtype": _tensors.DTYPE_NAMES[tensor.dtype], "shape": list(tensor.shape)}


def encode(value: Any, path: Path, keep: Callable[[Path, Tensor], Json] = inline) -> Json:
    """`keep` takes each tensor, and returns what stands for it."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is float:
        return value if math.isfinite(value) else {"$float": repr(value)}
    if isinstance(value, Tensor):
        if fault := _tensors.why_unfit(value):
            raise refusal(path, fault)
        return keep(path, value)
    if len(path) > _MOST_DEPTH:
        raise refusal(path, f"nested more than {_MOST_DEPTH} deep, or contains itself")
    if kind is dict and all(type(key) is str and not key.startswith("$") for key in value):
        return {key: encode(each, (*path, key), keep) for key, each in value.items()}
    if kind in _MAPPINGS.values() or (kind is defaultdict and value.default_factory in _FACTORIES.values()):
        pairs = [[encode(key, (*path, key), _no_key), encode(each, (*path, key), keep)] for key, each in value.items()]
        if kind is defaultdict:
            return {"$defaultdict": pairs, "of": value.default_factory.__name__}
        return {_TAGS[kind]: pairs}
    if kind in (list, deque) or kind in _SEQUENCES.values():
        items = [encode(each, (*path, place), keep) for place, each in enumerate(value)]
        if kind is deque:
            return {"$deque": items, "maxlen": value.maxlen}
        return items if kind is list else {_TAGS[kind]: items}
    return _encode_other(value, path, keep)


def _no_key(path: Path, tensor: Tensor) -> Json:
    raise refusal(path[:-1], "a dictionary whose keys are tensors")


def _encode_other(value: Any, path: Path, keep: Callable[[Path, Tensor], Json]) -> Json:
    kind, numpy = type(value), sys.modules.get("numpy")
    if kind is bytes:
        return {"$bytes": b64encode(value).decode()}
    if kind in (torch.dtype, torch.device):
        return {f"${kind.__name__}": str(value).removeprefix("torch.")}
    if numpy and (kind is numpy.ndarray or isinstance(value, numpy.generic)):
        if value.dtype.kind not in "biuf" or value.dtype.itemsize > 8 or not value.dtype.isnative:
            raise refusal(path, f"of NumPy's type {value.dtype}")
        if kind is numpy.ndarray:
            return {"$array": keep(path, torch.from_numpy(numpy.require(value, requirements="CW")))}
        return {"$scalar": encode(value.item(), path), "dtype": value.dtype.name}
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
    raise refusal(
        path, f"a {name}. Cairn pickles nothing, so give only tensors, numbers, texts and containers of those"
    )


def references(tree: Json) -> Iterator[Json]:
    """Gives what stands for each tensor that is not inline."""
    if isinstance(tree, dict) and "$tensor" in tree:
        yield tree
    elif isinstance(tree, dict | list | tuple):
        for each in tree.values() if isinstance(tree, dict) else tree:
            yield from references(each)


def decode(tree: Json, find: Callable[[Json], object] = lambda reference: reference) -> Any:
    """`find` returns the tensor that a reference stands for."""
    if isinstance(tree, list):
        return [decode(each, find) for each in tree]
    if not isinstance(tree, dict):
        return tree
    tag = next((key for key in tree if key.startswith("$")), None)
    if tag is None:
        return {key: decode(each, find) for key, each in tree.items()}
    content = decode(tree[tag], find)
    if tag in _SEQUENCES:
        return _SEQUENCES[tag](content)
    if tag in _MAPPINGS:
        return _MAPPINGS[tag](dict(content))
    match tag:
        case "$tensor":
            return find(tree)
        case "$elements":
            return _tensors.from_bytes(b64decode(content), _tensors.DTYPES[tree["dtype"]]).view(tree["shape"])
        case "$float":
            return float(content)
        case "$bytes":
            return b64decode(content)
        case "$deque":
            return deque(content, tree["maxlen"])
        case "$defaultdict":
            return defaultdict(_FACTORIES[tree["of"]], content)
        case "$dtype":
            return vars(torch)[content]
        case "$device":
            return torch.device(content)
        case "$array":
            return content.numpy() if isinstance(content, Tensor) else content
        case "$scalar":
            return importlib.import_module("numpy").dtype(tree["dtype"]).type(content)
    raise ValueError(f"{tag!r:.100} is no type that this version of Cairn knows")
