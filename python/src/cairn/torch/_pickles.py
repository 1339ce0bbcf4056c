"""Turns the pickled checkpoints of `torch.save`, Lightning and DCP into safetensors, and runs none of their code."""

import io
import os
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cairn.torch import _formats, _tensors

_KEYS = "state_dict", "model", "model_state_dict", "model_state"
_FILE = "model.safetensors"


class _Inert:
    """Stands in for any class or function that a pickle names. It only keeps what it is given."""

    state: Any = None

    def __init__(self, *arguments: object, **named: object) -> None:
        self.arguments = arguments

    def __setstate__(self, state: object) -> None:
        self.state = state


class _MetadataReader(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type[_Inert]:
        return _Inert


def to_safetensors(
    source: str | os.PathLike[str], directory: str | os.PathLike[str], *, key: str | None = None
) -> Path:
    """Writes the model in a pickled checkpoint as `model.safetensors`, and returns that file. It must fit in memory.

    Args:
        source: A file of `torch.save` or Lightning, or a directory of DCP's `.distcp` files.
        key: Where the model is in the saved dictionary, such as "app.ema". The default is "state_dict" or "model".
    """
    source, target = Path(source), Path(directory, _FILE)
    if target.exists():
        raise FileExistsError(f"{target} exists already")
    tensors = _of_dcp(source, key) if source.is_dir() else _of_file(source, key)
    if not tensors or (outline := _formats.of_safetensors(tensors, {"format": "pt"})) is None:
        raise ValueError(f"{source} has no model of dense tensors there. Give the model's key")
    target.parent.mkdir(parents=True, exist_ok=True)
    unfinished = target.with_name(f".{_FILE}.part")
    with unfinished.open("wb") as out:
        for piece in outline.pieces:
            out.write(_tensors.to_bytes(piece) if isinstance(piece, Tensor) else piece)
    return unfinished.replace(target)


def _model_among(paths: Mapping[str, tuple[object, ...]], key: str | None, source: Path) -> dict[str, str]:
    """Takes each stored tensor's path of keys. Returns the model's names, by the stored ones."""
    parents = {".".join(map(str, path[:-1])) for path in paths.values()}
    usual = [each for each in parents if each.rpartition(".")[2] in _KEYS] or [each for each in parents if not each]
    if key not in parents and (key is not None or len(usual) != 1):
        raise ValueError(f"Give the key of the model in {source}. It has tensors under {sorted(parents, key=len)[:10]}")
    wanted = usual[0] if key is None else key
    return {name: str(path[-1]) for name, path in paths.items() if ".".join(map(str, path[:-1])) == wanted}


def _of_file(source: Path, key: str | None) -> dict[str, Tensor]:
    unknown = torch.serialization.get_unsafe_globals_in_checkpoint(source)
    with torch.serialization.safe_globals([(type("Inert", (_Inert,), {}), name) for name in unknown]):
        stored = torch.load(source, map_location="cpu", weights_only=True, mmap=True)
    tensors, paths = {}, {}
    pending: list[tuple[tuple[object, ...], object]] = [((), stored)]
    for path, value in pending:
        if isinstance(value, Tensor) and path:
            tensors[repr(path)], paths[repr(path)] = value, path
        elif isinstance(value, dict) and len(path) < 3:
            pending += [((*path, name), each) for name, each in value.items()]
    return {own: tensors[name] for name, own in _model_among(paths, key, source).items()}


def _of_dcp(source: Path, key: str | None) -> dict[str, Tensor]:
    metadata = _MetadataReader(io.BytesIO((source / ".metadata").read_bytes())).load().state
    described = {name: each.state for name, each in metadata["state_dict_metadata"].items() if each.state}
    paths = {name: (metadata["planner_data"] or {}).get(name, (name,)) for name in described}
    names = _model_among(paths, key, source)
    tensors: dict[str, Tensor] = {}
    missing = {name: torch.Size(described[name]["size"].arguments[0]).numel() for name in names}
    for index, place in metadata["storage_data"].items():
        if (name := index.state["fqn"]) in names:
            with (source / Path(place.state["relative_path"]).name).open("rb") as file:
                file.seek(place.state["offset"])
                part = torch.load(io.BytesIO(file.read(place.state["length"])), map_location="cpu", weights_only=True)
            if names[name] not in tensors:
                tensors[names[name]] = part.new_empty(described[name]["size"].arguments[0])
            offsets = index.state["offset"].arguments[0]
            tensors[names[name]][tuple(slice(at, at + size) for at, size in zip(offsets, part.shape, strict=True))] = (
                part
            )
            missing[name] -= part.numel()
    for name in (name for name, elements in missing.items() if elements):
        raise ValueError(f"The parts of {name} in {source} do not make a whole tensor")
    return tensors
