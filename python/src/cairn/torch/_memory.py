"""Memory that this process shares with its Java process."""

import ctypes
import math
import mmap
import os
import sys
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

from cairn.torch import _cuda

# The first bytes have the number of the snapshot.
HEADER_BYTES = 64

_CLOSE_ON_EXEC = 1


def _create() -> tuple[int, str]:
    """A memfd, unlike /dev/shm, is not small in a container. It lasts until both processes have let go of it."""
    if sys.platform != "linux":
        return tempfile.mkstemp(prefix="cairn-")
    # conda-forge's Python has no os.memfd_create.
    file = ctypes.CDLL(None, use_errno=True).memfd_create(b"cairn-snapshot", _CLOSE_ON_EXEC)
    if file < 0:
        raise OSError(ctypes.get_errno(), f"Cannot create shared memory: {os.strerror(ctypes.get_errno())}")
    return file, f"/proc/{os.getpid()}/fd/{file}"


class SharedMemory:
    """Room for one snapshot. Touching and locking new pages costs far more than a copy, so it only grows."""

    def __init__(self) -> None:
        self._file, self._path = _create()
        self._bytes = torch.empty(0, dtype=torch.uint8, device="cpu")
        self._locked_for: torch.device | None = None
        self._growth: Future[None] | None = None
        self._views: dict[object, Tensor] = {}
        self.size = 0

    def grow(self, size: int, gpu: torch.device | None) -> None:
        """Begins to make room, on another thread. What the memory holds stays, but no copy may be under way."""
        self._settle()
        if size > self.size:
            self.size = size + -size % mmap.PAGESIZE
            self._views.clear()
            thread = ThreadPoolExecutor(1, "cairn-memory")
            self._growth = thread.submit(self._map, gpu)
            thread.shutdown(wait=False)

    def _map(self, gpu: torch.device | None) -> None:
        if gpu is not None:
            _cuda.allow_during_capture()
        self._unlock()
        os.ftruncate(self._file, self.size)
        if sys.platform == "linux":
            # A lack of memory is an error here, and would be SIGBUS in the mapping.
            os.posix_fallocate(self._file, 0, self.size)
            mapping = mmap.mmap(self._file, self.size, flags=mmap.MAP_SHARED | mmap.MAP_POPULATE)
            mapping.madvise(mmap.MADV_DONTFORK)
        else:
            mapping = mmap.mmap(self._file, self.size)
        self._bytes = torch.frombuffer(mapping, dtype=torch.uint8)
        self._locked_for = gpu if gpu is not None and _cuda.lock(self._bytes, gpu) else None

    def _unlock(self) -> None:
        if self._locked_for is not None:
            _cuda.unlock(self._bytes, self._locked_for)
            self._locked_for = None

    def _settle(self) -> None:
        if self._growth:
            failure, self._growth = self._growth.exception(), None
            if failure:
                wanted, self.size = self.size, self._bytes.nbytes
                raise MemoryError(f"Cannot share {wanted >> 20} MiB of memory for a snapshot: {failure}") from failure

    def describe(self) -> dict[str, object]:
        """Waits for the room, and says where the Java process finds it."""
        self._settle()
        return {"memory": self._path, "size": self.size}

    def view(self, offset: int, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
        self._settle()
        if (key := (offset, dtype, shape)) not in self._views:
            # A view that was made in inference mode could not be written outside it.
            with torch.inference_mode(False):
                self._views[key] = (
                    self._bytes[offset : offset + math.prod(shape) * dtype.itemsize].view(dtype).view(shape)
                )
        return self._views[key]

    def forget_views(self) -> None:
        self._views.clear()

    def close(self) -> None:
        if self._growth:
            self._growth.exception()
        self._unlock()
        self._views.clear()
        self._bytes = torch.empty(0, dtype=torch.uint8, device="cpu")
        os.close(self._file)
        if sys.platform != "linux":
            os.unlink(self._path)
