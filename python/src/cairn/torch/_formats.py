"""The files of `torch.save` and of safetensors, worked out without reading their tensors."""

import json
import pickle
import re
import struct
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cairn.torch import _tensors

# An entry of a zip archive's directory, for one of torch.save's storages. The CRC-32 is 16 bytes in.
_ENTRY = re.compile(rb"PK\x01\x02.{42}archive/data/(\d+)", re.DOTALL)
_DESCRIPTOR = b"PK\x07\x08"


class ZipEntry(NamedTuple):
    """A range of a zip archive, and the places that are to have its CRC-32."""

    start: int
    end: int
    sum_at: tuple[int, ...]


class Outline(NamedTuple):
    """A file is its pieces, end to end."""

    pieces: list[bytes | Tensor]
    records: list[ZipEntry]


def size_of(piece: bytes | Tensor) -> int:
    return piece.nbytes if isinstance(piece, Tensor) else len(piece)


def of_safetensors(tensors: Mapping[str, Any], metadata: Mapping[str, str] | None) -> Outline | None:
    """Returns None for what only the library can write, or refuse."""
    if any(
        not isinstance(each, Tensor) or _tensors.is_sliced(each) or _tensors.why_unfit(each)
        for each in tensors.values()
    ):
        return None
    # The widest elements come first, so that all are aligned.
    names = sorted(tensors, key=lambda name: (-tensors[name].element_size(), name))
    header: dict[str, object] = {} if metadata is None else {"__metadata__": metadata}
    end = 0
    for name in names:
        tensor = tensors[name]
        offsets, end = [end, end + tensor.nbytes], end + tensor.nbytes
        header[name] = {"dtype": _tensors.DTYPE_NAMES[tensor.dtype], "shape": tensor.shape, "data_offsets": offsets}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return Outline([struct.pack("<Q", len(text)) + text, *(tensors[name] for name in names)], [])


class _Sketch:
    """A file for `torch.save`. Under `skip_data`, that seeks over each storage."""

    def __init__(self) -> None:
        self.written, self.skipped = [bytearray()], list[int]()

    def write(self, content: bytes) -> int:
        self.written[-1] += content
        return len(content)

    def seek(self, distance: int, whence: int) -> None:
        self.skipped.append(distance)
        self.written.append(bytearray())

    def flush(self) -> None:
        pass


def _noting(storages: dict[str, torch.UntypedStorage]) -> SimpleNamespace:
    """Returns a `pickle_module` that notes each storage under the key that `torch.save` gives it."""

    class Pickler(pickle.Pickler):
        def __init_subclass__(cls) -> None:
            name = cls.persistent_id

            def noted(self: Any, value: Any) -> Any:
                if (key := name(self, value)) is not None:
                    storages[key[2]] = getattr(value, "_untyped_storage", value)
                return key

            cls.persistent_id = noted  # type: ignore[method-assign]

    return SimpleNamespace(__name__="pickle", Pickler=Pickler)


def of_torch_save(save: Callable[..., None], value: object) -> Outline | None:
    """Returns None unless this version of PyTorch makes the archive that is expected."""
    sketch, storages = _Sketch(), dict[str, torch.UntypedStorage]()
    try:
        with torch.serialization.skip_data():
            save(value, sketch, pickle_module=_noting(storages))
    except (AttributeError, RuntimeError, TypeError):
        return None
    keys = [key for key, storage in storages.items() if storage.nbytes()]
    entries = {found[1].decode(): found.start() for found in _ENTRY.finditer(sketch.written[-1])}
    if (
        sketch.skipped != [storages[key].nbytes() for key in keys]
        or not entries.keys() >= set(keys)
        or not all(each.startswith(_DESCRIPTOR) for each in sketch.written[1:])
        or any(storage.device.type == "meta" for storage in storages.values())
    ):
        return None
    outline = Outline([bytes(sketch.written[0])], [])
    at = len(sketch.written[0])
    tail = sum(map(len, sketch.written[:-1])) + sum(sketch.skipped)
    for key, after in zip(keys, sketch.written[1:], strict=True):
        storage, end = storages[key], at + storages[key].nbytes()
        outline.pieces.extend([torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage), bytes(after)])
        outline.records.append(ZipEntry(at, end, (end + len(_DESCRIPTOR), tail + entries[key] + 16)))
        at = end + len(after)
    return outline
