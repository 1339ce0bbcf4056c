"""The generators that every library draws from: Python's, NumPy's, torch's and each GPU's."""

import hashlib
import importlib
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

States = dict[str, Any]


def _host_states() -> States:
    numpy = sys.modules.get("numpy")
    return {
        "python": random.getstate(),
        "numpy": numpy and numpy.random.get_state(legacy=False),
        "torch": torch.get_rng_state(),
    }


def _set_host_states(states: States) -> None:
    random.setstate(states["python"])
    if states["numpy"]:
        importlib.import_module("numpy").random.set_state(states["numpy"])
    torch.set_rng_state(states["torch"])


def get_states() -> States:
    if not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        return _host_states()
    return _host_states() | {"gpus": torch.cuda.get_rng_state_all(), "own_gpu": torch.cuda.current_device()}


def set_states(states: States) -> None:
    _set_host_states(states)
    if "gpus" in states and torch.cuda.is_available():
        torch.cuda.set_rng_state_all(states["gpus"][: torch.cuda.device_count()])
        # A rank may have another of its node's GPUs than before.
        torch.cuda.set_rng_state(states["gpus"][states["own_gpu"]], torch.cuda.current_device())


def derive(*numbers: object) -> int:
    """Returns a seed that depends on nothing else."""
    return int.from_bytes(hashlib.blake2b(repr(numbers).encode(), digest_size=8).digest(), "little") >> 1


def seed_host(seed: int) -> None:
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):
        # The same number would give NumPy the same stream as torch.
        numpy.random.seed(seed >> 31)


@contextmanager
def host_preserved() -> Iterator[None]:
    """Whatever the block seeds or draws, the script's own random numbers go on as without it."""
    states = _host_states()
    try:
        yield
    finally:
        _set_host_states(states)
