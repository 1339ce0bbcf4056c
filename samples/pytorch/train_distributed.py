#!/usr/bin/env python3
"""Trains a CNN on 28x28 images with PyTorch's DDP, across the ranks of torchrun, srun or mpirun."""

import argparse
import sys
from functools import partial
from pathlib import Path

import torch
from torch import nn

import images
import job
import options


def build(given: argparse.Namespace) -> job.Setup:
    model = nn.Sequential(
        nn.Conv2d(1, 32, 3),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Dropout(0.25),
        nn.Flatten(),
        nn.Linear(9_216, 128),
        nn.ReLU(),
        nn.Dropout(0.5),
        nn.Linear(128, images.CLASSES),
    )
    if given.data:
        training, test = (images.read(given.data, part, given.limit) for part in ("train", "t10k"))
    else:
        training, test = (images.generate(min(given.limit, count)) for count in (1_024, 256))
    return model, torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.5), training, test


if __name__ == "__main__":
    flags = options.parser(__doc__, "pytorch-train-distributed")
    flags.add_argument("--data", metavar="DIR", type=Path, help="MNIST-format IDX files. Default: generated images.")
    flags.add_argument("--limit", metavar="N", type=options.positive, default=sys.maxsize, help="The first N examples.")
    flags.add_argument("--sharded", action="store_true", help="Every rank writes a share, with or without this.")
    parsed = options.parse(flags, default_epochs=8)
    job.main(parsed, partial(build, parsed), 128, ranks=True)
