#!/usr/bin/env python3
"""Trains a small classifier in PyTorch. Kill it whenever you like: the next run goes on, bit for bit."""

import torch
from torch import nn

import job
import options

DIMENSIONS = 64
CLASSES = 8


def points(centres: torch.Tensor, count: int) -> job.Examples:
    labels = torch.randint(CLASSES, (count,))
    return centres[labels] + torch.randn(count, DIMENSIONS), labels


def build() -> job.Setup:
    centres = 3 * torch.randn(CLASSES, DIMENSIONS)
    training, validation = points(centres, 6_000), points(centres, 2_000)
    model = nn.Sequential(
        nn.Linear(DIMENSIONS, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU(), nn.Linear(128, CLASSES)
    )
    return model, torch.optim.Adam(model.parameters(), lr=0.001), training, validation


if __name__ == "__main__":
    job.main(options.parse(options.parser(__doc__, "pytorch-train"), default_epochs=5), build, 512, ranks=False)
