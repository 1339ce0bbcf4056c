"""Runs Lightning's `Trainer` on Cairn's checkpoints. Start with `fit`."""

from cairn.lightning._fit import fit

__all__ = ["fit"]
