"""Grey 28x28 images in ten classes."""

import gzip
import math
import struct
import zlib
from pathlib import Path

import torch

from job import Examples

SIDE = 28
CLASSES = 10


def generate(count: int) -> Examples:
    """Draws a bright bar on noise, at a height that gives the class."""
    labels = torch.randint(CLASSES, (count,))
    in_bar = torch.arange(SIDE) // 2 == labels[:, None] + 2
    return (torch.rand(count, 1, SIDE, SIDE) + in_bar[:, None, :, None]) / 2, labels


def read(directory: Path, part: str, limit: int) -> Examples:
    """Reads the `train` or `t10k` files of MNIST, or of any dataset in its format."""
    pixels = _read_idx(directory, f"{part}-images-idx3-ubyte", SIDE, SIDE)
    labels = _read_idx(directory, f"{part}-labels-idx1-ubyte")
    if len(pixels) != len(labels) or labels.max() >= CLASSES:
        raise ValueError(f"The {part} files in {directory} do not have one label from 0 to 9 for each image")
    return pixels[:limit, None] / 255, labels[:limit].long()


def _read_idx(directory: Path, name: str, *shape: int) -> torch.Tensor:
    names = name, name + ".gz", name.replace("-idx", ".idx")
    file = next((directory / each for each in names if (directory / each).is_file()), None)
    if file is None:
        raise ValueError(f"There is no {name} or {name}.gz in {directory}")
    content = file.read_bytes()
    header = struct.Struct(f">{2 + len(shape)}I")
    try:
        # Browsers unzip a download and keep its name, so the content decides.
        content = gzip.decompress(content) if content.startswith(b"\x1f") else content
        magic, count, *sides = header.unpack_from(content)
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise ValueError(f"Cannot read {file}: {error}") from error
    size = count * math.prod(shape)
    if magic != 0x801 + len(shape) or tuple(sides) != shape or not 0 < size <= len(content) - header.size:
        raise ValueError(f"{file} is not a whole IDX file of {'28x28 images' if shape else 'labels'}")
    return torch.frombuffer(bytearray(content), dtype=torch.uint8, count=size, offset=header.size).view(count, *shape)
