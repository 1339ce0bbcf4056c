"""All of Cairn's page-locking, streams and events. Without a GPU, every copy here is a plain one."""

import ctypes
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from cairn.torch._tensors import safe_pieces

Way = Literal["wait", "overlap", "spare"]

_FOR_ALL_DEVICES = 1
_RELAXED = 2
_cuda: Any = torch.cuda
_log = logging.getLogger("cairn")


class Copy(NamedTuple):
    target: Tensor
    source: Tensor
    changes_only_in_step: bool = False


def allow_during_capture() -> None:
    """Lets this thread lock memory while the script captures a CUDA graph, as it may do after its first steps."""
    with suppress(OSError):
        ctypes.CDLL("libcuda.so.1").cuThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_int(_RELAXED)))


def lock(memory: Tensor, device: torch.device) -> bool:
    """Call this on a thread of its own. A failure stays that thread's last error, and would fail its next kernel."""
    _cuda.set_device(device)
    status = int(_cuda.cudart().cudaHostRegister(memory.data_ptr(), memory.nbytes, _FOR_ALL_DEVICES))
    if status:
        _log.warning("Cannot page-lock %d MiB (CUDA error %d), so saves copy more slowly", memory.nbytes >> 20, status)
    return not status


def unlock(memory: Tensor, device: torch.device) -> None:
    with _cuda.device(device):
        _cuda.cudart().cudaHostUnregister(memory.data_ptr())


def _gpus(copies: Sequence[Copy]) -> set[torch.device]:
    return {tensor.device for copy in copies for tensor in copy[:2] if tensor.is_cuda}


def _start(copy: Copy) -> None:
    far = copy.target if copy.source.is_cpu else copy.source
    if far.is_cpu:
        copy.target.copy_(copy.source)
        return
    for target, source in zip(safe_pieces(copy.target, far), safe_pieces(copy.source, far), strict=True):
        target.copy_(source, non_blocking=far.is_cuda)


def copy_now(copies: Sequence[Copy]) -> None:
    """Copies what the work on all streams so far leaves, and returns when that is done."""
    gpus = _gpus(copies)
    for gpu in gpus:
        _cuda.synchronize(gpu)
    try:
        for copy in copies:
            _start(copy)
    finally:
        for gpu in gpus:
            _cuda.synchronize(gpu)


class Copier:
    """Takes snapshots. Each is sealed by writing its number, once all of it has arrived."""

    def __init__(self) -> None:
        self._side: Any = None
        self._reads_live_tensors = False

    def take(self, copies: Sequence[Copy], seal: Tensor, number: int, way: Way) -> None:
        gpus = _gpus(copies)
        if way == "spare" and len(gpus) == 1:
            try:
                copies = [
                    Copy(to, source.clone(), True) if source.is_cuda else Copy(to, source) for to, source, _ in copies
                ]
            except torch.OutOfMemoryError:
                way = "wait"
        if way == "wait" or len(gpus) != 1:
            copy_now(copies)
            seal.fill_(number)
            return
        (gpu,) = gpus
        late = [Copy(seal, torch.full_like(seal, number, device=gpu))]
        for copy in copies:
            if copy.source.is_cuda and copy.changes_only_in_step:
                late.insert(-1, copy)
            else:
                _start(copy)
        if self._side is None or self._side.device != gpu:
            self._side = _cuda.Stream(gpu)
        self._side.wait_stream(_cuda.current_stream(gpu))
        self._reads_live_tensors = way == "overlap"
        with _cuda.stream(self._side):
            for copy in late:
                # The allocator must not give this memory to training before it has been read.
                copy.source.record_stream(self._side)
                _start(copy)

    def before_step(self) -> None:
        """Has the GPU finish the copy before it changes the parameters. The host does not wait."""
        if self._reads_live_tensors:
            _cuda.current_stream(self._side.device).wait_stream(self._side)
            self._reads_live_tensors = False

    def finish(self) -> None:
        if self._side is not None:
            self._side.synchronize()
            self._reads_live_tensors = False
