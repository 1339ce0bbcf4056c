"""What Cairn needs to know of a tensor: its type, this rank's part of it, and its bytes."""

import ctypes
import functools
import hashlib
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

_NAMES = {
    "float64": "F64",
    "float32": "F32",
    "float16": "F16",
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e5m2": "F8_E5M2",
    "float8_e8m0fnu": "F8_E8M0",
    "complex64": "C64",
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
}
DTYPE_NAMES: dict[torch.dtype, str] = {
    getattr(torch, ours): name for ours, name in _NAMES.items() if hasattr(torch, ours)
}
DTYPES = {name: dtype for dtype, name in DTYPE_NAMES.items()}

# A device makes a temporary copy of a tensor that is not contiguous, so such a one is taken in pieces.
PIECE_BYTES = 16 << 20

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_COLUMNS = 127

Shape = tuple[int, ...]


class Region(NamedTuple):
    offsets: Shape
    lengths: Shape


def is_sliced(tensor: object) -> bool:
    """Whether it is a DTensor. Importing that class is slow, and a script that has one has done so."""
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(tensor, module.DTensor)


def local(tensor: Any) -> Tensor:
    """Returns the elements that this rank holds. Call it without autograd."""
    own: Tensor = tensor.to_local() if is_sliced(tensor) else tensor
    return own


def region(tensor: Any) -> Region:
    if is_sliced(tensor):
        known = _regions_on(tensor.device_mesh)
        if (key := (tensor.shape, tensor.placements)) not in known:
            # DCP finds a DTensor's place by this method too.
            (chunk,) = tensor.__create_chunk_list__()
            known[key] = Region(tuple(chunk.offsets), tuple(chunk.sizes))
        return known[key]
    return Region((0,) * tensor.dim(), tuple(tensor.shape))


@functools.lru_cache
def _regions_on(mesh: object) -> dict[object, Region]:
    return {}


def why_unfit(tensor: Any) -> str | None:
    """Says what keeps a tensor from being stored, if anything does."""
    own = local(tensor)
    if torch.nn.parameter.is_lazy(tensor) or own.is_meta:
        return "a tensor that has no values yet. A lazy module needs one forward pass first, and a meta one to_empty"
    if own.layout != torch.strided or own.is_nested:
        return "a tensor that is not dense"
    if own.dtype not in DTYPE_NAMES:
        return f"a tensor of {own.dtype}, which safetensors cannot hold"
    if type(own).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        return f"a {type(own).__name__}, whose contents only its own library knows"
    if own is not tensor and any(placement.is_partial() for placement in tensor.placements):
        return "a DTensor whose ranks have not summed their values yet"
    if own is not tensor and _is_interleaved(tensor):
        return "a DTensor whose ranks hold interleaved parts, which only DCP can store"
    return None


def _is_interleaved(tensor: Any) -> bool:
    """FSDP2 over tensor parallelism has a strided placement too, but its strides lie on different ranks."""
    axes = [getattr(placement, "dim", None) for placement in tensor.placements]
    for place, placement in enumerate(tensor.placements):
        if hasattr(placement, "split_factor"):
            later = (tensor.device_mesh.size(n) for n in range(place + 1, len(axes)) if axes[n] == axes[place])
            if placement.split_factor != math.prod(later):
                return True
    return False


def identity(tensor: Tensor) -> object:
    """Is equal for two tensors that are the same elements in memory, as tied weights are."""
    if is_sliced(tensor) or tensor.numel() == 0:
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def pieces(tensor: Tensor, most_bytes: int, offsets: Shape, axis: int = 0) -> Iterator[tuple[Shape, Tensor]]:
    """Cuts a tensor into views along its leading axes, and gives each with its offsets."""
    if tensor.nbytes <= most_bytes:
        yield offsets, tensor
        return
    rows = tensor.shape[axis]
    at_once = max(1, most_bytes // (tensor.nbytes // rows))
    for row in range(0, rows, at_once):
        moved = (*offsets[:axis], offsets[axis] + row, *offsets[axis + 1 :])
        yield from pieces(tensor.narrow(axis, row, min(at_once, rows - row)), most_bytes, moved, axis + 1)


def safe_pieces(tensor: Tensor, like: Tensor | None = None) -> list[Tensor]:
    """Cuts a tensor so that no operation needs much temporary memory, or as that would cut another."""
    if (tensor if like is None else like).is_contiguous():
        return [tensor]
    return [piece for _, piece in pieces(tensor, PIECE_BYTES, (0,) * tensor.dim())]


def to_bytes(tensor: Tensor) -> bytes:
    dense = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    return ctypes.string_at(dense.data_ptr(), dense.nbytes) if dense.nbytes else b""


def from_bytes(content: bytes, dtype: torch.dtype = torch.uint8) -> Tensor:
    if not content:
        return torch.empty(0, dtype=dtype, device="cpu")
    return torch.frombuffer(bytearray(content), dtype=dtype).clone()


def checksums(tensors: Sequence[Tensor]) -> list[bytes]:
    """Sums each tensor's bits in columns, on its own device. That takes one read, and one wait for each device."""
    sums = [[part for piece in safe_pieces(tensor) for part in _column_sums(piece)] for tensor in tensors]
    by_device: dict[torch.device, list[Tensor]] = {}
    for parts in sums:
        by_device.setdefault(parts[0].device, []).extend(parts)
    fetched = {device: memoryview(to_bytes(torch.cat(parts))) for device, parts in by_device.items()}
    results = []
    for parts in sums:
        size, rest = sum(part.nbytes for part in parts), fetched[parts[0].device]
        results.append(hashlib.blake2b(rest[:size], digest_size=8).digest())
        fetched[parts[0].device] = rest[size:]
    return results


def _column_sums(tensor: Tensor) -> list[Tensor]:
    flat = tensor.resolve_conj().resolve_neg().contiguous().view(-1)
    flat = flat.as_strided(flat.shape, (1,)).view(_INTEGERS[flat.element_size()])
    whole = len(flat) - len(flat) % _COLUMNS
    sums = [flat[:whole].view(-1, _COLUMNS).sum(0, dtype=flat.dtype)] if whole else []
    return [part.view(torch.uint8) for part in (*sums, flat[whole:])]
