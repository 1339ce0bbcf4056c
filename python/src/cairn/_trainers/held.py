"""Takes the writing out of a trainer's own save: its large files go into shared memory, with one copy."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from cairn._trainers.hooks import wrapped
from cairn.torch import _cuda, _formats, _tensors
from cairn.torch._memory import SharedMemory
from cairn.torch._snapshots import USABLE, gpu_of

# Where the libraries keep their references to safetensors' `save_file`. One that is missing here writes to the disk.
_SAVE_FILE = (
    ("safetensors.torch", "save_file"),
    ("transformers.modeling_utils", "safe_save_file"),
    ("peft.peft_model", "safe_save_file"),
)
_ALIGNMENT = 64

# A pickle grows as training goes on, and growing the memory is slow.
_SPARE_BYTES = 1 << 20

_log = logging.getLogger("cairn")


def make_room(memory: SharedMemory, size: int, gpu: torch.device | None, free: int) -> bool:
    """Begins to grow the memory if need be. Returns False if the node cannot spare that."""
    if size > memory.size:
        if size - memory.size > USABLE * free:
            return False
        memory.grow(size + _SPARE_BYTES, gpu)
    return True


class HeldFiles:
    """One save's files on one rank. A file that cannot be held in `memory` is written into `directory`."""

    def __init__(self, directory: Path, memory: SharedMemory | None, free: int) -> None:
        self.directory = directory
        self.held: dict[str, dict[str, Any]] = {}
        self._memory, self._free, self._end = memory, free, 0

    def torch_save(self, value: object, path: Path) -> None:
        self._torch_save(torch.serialization.save, value, path)

    @contextmanager
    def diverting(self) -> Iterator[None]:
        """Holds what the block saves into the directory."""
        with ExitStack() as hooks:
            hooks.enter_context(wrapped(torch, "save", self._torch_save))
            for module, name in _SAVE_FILE:
                if hasattr(sys.modules.get(module), name):
                    hooks.enter_context(wrapped(sys.modules[module], name, self._save_file))
            yield

    def _torch_save(self, save: Callable[..., None], obj: object, f: object, *more: Any, **named: Any) -> None:
        if more or named or not self._hold(f, lambda: _formats.of_torch_save(save, obj)):
            save(obj, f, *more, **named)

    def _save_file(self, save: Callable[..., None], tensors: Any, filename: object, metadata: Any = None) -> None:
        if not self._hold(filename, lambda: _formats.of_safetensors(tensors, metadata)):
            save(tensors, filename, metadata)

    def _hold(self, path: object, outline_of: Callable[[], _formats.Outline | None]) -> bool:
        if not (self._memory and isinstance(path, str | os.PathLike) and Path(path).is_relative_to(self.directory)):
            return False
        name = Path(path).relative_to(self.directory).as_posix()
        self.held.pop(name, None)
        if (outline := outline_of()) is None:
            _log.warning("Cairn cannot take a snapshot of %s, so training waits while it is written", name)
            return False
        start = self._end + -self._end % _ALIGNMENT
        end = start + sum(map(_formats.size_of, outline.pieces))
        if not self._reserve(self._memory, end, outline):
            _log.warning("There is no memory for a snapshot of %s, so training waits while it is written", name)
            return False
        _copy(outline, self._memory, start)
        records = [
            {"start": start + each.start, "end": start + each.end, "sum_at": [start + at for at in each.sum_at]}
            for each in outline.records
        ]
        self.held[name], self._end = {"name": name, "start": start, "end": end, "records": records}, end
        return True

    def _reserve(self, memory: SharedMemory, size: int, outline: _formats.Outline) -> bool:
        earlier = memory.size
        try:
            fits = make_room(
                memory, size, gpu_of(each for each in outline.pieces if isinstance(each, Tensor)), self._free
            )
            memory.describe()
        except MemoryError:
            return False
        self._free -= memory.size - earlier
        return fits


@torch.no_grad()
def _copy(outline: _formats.Outline, memory: SharedMemory, at: int) -> None:
    copies = []
    for piece in outline.pieces:
        source = piece if isinstance(piece, Tensor) else _tensors.from_bytes(piece)
        copies.append(_cuda.Copy(memory.view(at, source.dtype, source.shape), source))
        at += source.nbytes
    _cuda.copy_now(copies)
    memory.forget_views()
