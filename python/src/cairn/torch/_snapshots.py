"""A run's shared memory, and the one copy that a save makes into it."""

import os
import socket
import weakref
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from cairn._run import Run
from cairn.torch import _cuda, _ranks, _tensors
from cairn.torch._layout import Family, Layout
from cairn.torch._memory import SharedMemory

# The rest of the free memory is left to the script and the Java process.
USABLE = 0.9
_USUAL_RANKS_PER_NODE = 8


def gpu_of(tensors: Iterable[Tensor]) -> torch.device | None:
    return next((tensor.device for tensor in tensors if tensor.is_cuda), None)


class Snapshots:
    """The second slot gets memory only in a run that tolerates outages, when a save finds the first in use."""

    def __init__(self, run: Run) -> None:
        self.copier = _cuda.Copier()
        self._slots = SharedMemory(), SharedMemory()
        self._planned: list[Family] | None = None
        self._offsets: dict[tuple[str, str], int] = {}
        self._size = 0
        self._taken = 0
        run._resources.callback(self._close)

    @staticmethod
    def of(run: Run) -> "Snapshots":
        if not run._child.is_open:
            raise RuntimeError("The run is closed")
        if run not in _OF_RUN:
            _OF_RUN[run] = Snapshots(run)
        return _OF_RUN[run]

    def _try_to_grow(self, run: Run, slot: int, size: int, gpu: torch.device | None, free: int) -> bool:
        """The other ranks on this node do the same at the same moment."""
        neighbours = min(run.world_size, int(os.environ.get("LOCAL_WORLD_SIZE", _USUAL_RANKS_PER_NODE)))
        if (size - self._slots[slot].size) * neighbours > USABLE * free:
            return False
        self.copier.finish()
        self._slots[slot].grow(size, gpu)
        return True

    def expect(self, run: Run, size: int, gpu: torch.device | None) -> None:
        """Begins to make room early. If that is in doubt, the first save decides."""
        if size > self._slots[0].size:
            self._try_to_grow(run, 0, size, gpu, run._call("free_memory"))

    def for_loading(self, size: int, gpu: torch.device | None) -> SharedMemory:
        """A resume waits for all saves, so it can pass its few batches through the first slot."""
        self._slots[0].grow(size, gpu)
        return self._slots[0]

    def _reserve(self, run: Run, size: int, gpu: torch.device | None) -> None:
        """Makes room for the first snapshot, or fails on every rank."""
        memory = self._slots[0]
        memory.describe()
        everyone = _ranks.gather(run, [socket.gethostname(), max(0, size - memory.size), run._call("free_memory")])
        needs: Counter[str] = Counter()
        for node, need, free in everyone:
            needs[node] += need
            if needs[node] > USABLE * free:
                raise MemoryError(
                    f"Cairn needs {needs[node] >> 20} MiB more main memory on {node} for a copy of the state, but only"
                    f" {free >> 20} MiB are free. Give the job more memory. Nothing was saved"
                )
        memory.grow(size, gpu)
        memory.describe()

    def _plan(self, run: Run, layout: Layout) -> None:
        if not any(_ranks.gather(run, layout.families != self._planned)):
            return
        self._planned, families = None, layout.without_replicas()
        described = [family._asdict() | {"parts": [entry._asdict() for entry in family.parts]} for family in families]
        reply = run._call_after_save("lay_out", families=described)
        keys = [(family.name, entry.name) for family in families for entry in family.parts]
        self._offsets = {key: offset for key, offset in zip(keys, reply["offsets"], strict=True) if offset >= 0}
        self._reserve(run, reply["size"], gpu_of(layout.tensors[key] for key in self._offsets))
        self._planned, self._size = layout.families, reply["size"]
        for slot in self._slots:
            slot.forget_views()

    def save(
        self, run: Run, layout: Layout, way: _cuda.Way, stepped: Collection[int], request: Mapping[str, object]
    ) -> None:
        """`stepped` has the ids of the tensors that only an optimizer's step changes."""
        self.copier.finish()
        self._plan(run, layout)
        tensors = [(offset, layout.tensors[key]) for key, offset in self._offsets.items()]

        def reserve_second(ask: Any) -> dict[str, object]:
            try:
                fits = self._try_to_grow(run, 1, self._size, gpu_of(tensor for _, tensor in tensors), ask["free"])
                return {"reserved": fits and bool(self._slots[1].describe())}
            except MemoryError:
                return {"reserved": False}

        def copy(ask: Any) -> dict[str, object]:
            memory, copies = self._slots[ask["slot"]], []
            for offset, tensor in tensors:
                own = _tensors.local(tensor)
                copies.append(_cuda.Copy(memory.view(offset, own.dtype, own.shape), own, id(tensor) in stepped))
            self._taken += 1
            self.copier.take(copies, memory.view(0, torch.int64, (1,)), self._taken, way)
            return memory.describe() | {"snapshot": self._taken}

        run._call_after_save("snapshot", {"reserve": reserve_second, "copy": copy}, **request)

    def _close(self) -> None:
        self.copier.finish()
        for slot in self._slots:
            slot.close()


_OF_RUN: weakref.WeakKeyDictionary[Run, Snapshots] = weakref.WeakKeyDictionary()
