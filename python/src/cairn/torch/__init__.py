"""Saves and resumes a PyTorch job, bit for bit. Start with `State`."""

from cairn.torch._pickles import to_safetensors
from cairn.torch._state import State

__all__ = ["State", "to_safetensors"]
