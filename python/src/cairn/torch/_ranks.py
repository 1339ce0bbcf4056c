"""How the ranks find out what they have in common. Nothing is taken to be the same on all of them."""

import json
import logging
import threading
import weakref
from base64 import b64decode, b64encode
from typing import Any

import torch
import torch.distributed as dist

from cairn._errors import CairnError
from cairn._run import Run
from cairn.torch._tensors import from_bytes, to_bytes

_QUIET_SECONDS = 20
_WAITING = "Waiting for the other ranks. Every rank must call State's resume and save, and at the same step"

_log = logging.getLogger("cairn")


class _GlooGroup:
    """A group of Cairn's own, so that its calls never mix with the script's, and never wait for a GPU."""

    def __init__(self, run: Run) -> None:
        # PyTorch holds a group until the script destroys all, and it must not outlive that.
        self._group = weakref.ref(dist.new_group(backend="gloo", timeout=run._rank_timeout))
        self._size = run.world_size

    def is_alive(self) -> bool:
        return dist.is_initialized() and self._group() is not None

    def gather(self, value: bytes) -> list[bytes]:
        sizes = [int.from_bytes(size, "little") for size in self._gather_alike(len(value).to_bytes(8, "little"))]
        padded = self._gather_alike(value.ljust(max(1, *sizes)))
        return [each[:size] for each, size in zip(padded, sizes, strict=True)]

    def _gather_alike(self, value: bytes) -> list[bytes]:
        with torch.inference_mode(False):
            parts = [torch.empty(len(value), dtype=torch.uint8, device="cpu") for _ in range(self._size)]
            reminder = threading.Timer(_QUIET_SECONDS, _log.warning, [_WAITING])
            reminder.start()
            try:
                dist.all_gather(parts, from_bytes(value), group=self._group())
            except RuntimeError as error:
                raise CairnError(
                    f"Another rank has ended, or has not come. Every rank must call resume and save. {error}"
                ) from error
            finally:
                reminder.cancel()
        return [to_bytes(part) for part in parts]


def join(run: Run) -> None:
    """Lends the run a process group, once the script has begun one with the run's ranks. Every rank must call it."""
    if run.world_size == 1 or (run._group and run._group.is_alive()):
        return
    if dist.is_available() and dist.is_initialized() and dist.is_gloo_available():
        if dist.get_world_size() == run.world_size and dist.get_rank() != run.rank:
            raise ValueError(f"This is rank {run.rank} of the run, but rank {dist.get_rank()} of torch.distributed")
        if dist.get_world_size() == run.world_size:
            run._group = _GlooGroup(run)


def gather(run: Run, value: object) -> list[Any]:
    """Returns every rank's JSON value."""
    if run.world_size == 1:
        return [value]
    sent = json.dumps(value).encode()
    if run._group and run._group.is_alive():
        run._join()
        return [json.loads(each) for each in run._group.gather(sent)]
    return [json.loads(b64decode(each)) for each in run._call_after_save("gather", value=b64encode(sent).decode())]
