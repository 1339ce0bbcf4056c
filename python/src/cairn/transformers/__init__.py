"""Runs Hugging Face's `Trainer` on Cairn's checkpoints. Start with `train`."""

from cairn.transformers._train import train

__all__ = ["train"]
