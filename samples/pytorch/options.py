"""The command line that both samples share, which is that of samples/train."""

import argparse
import os
import re
from pathlib import Path

import torch


def count(text: str, least: int = 0) -> int:
    if not re.fullmatch("[0-9]{1,9}", text.strip()) or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of at least {least}")
    return int(text)


def positive(text: str) -> int:
    return count(text, 1)


def seconds(text: str) -> float:
    units = {"ms": 0.001, "s": 1, "m": 60, "h": 3_600, "d": 86_400}
    part = r"([0-9]+(?:\.[0-9]+)?) *(ms|[smhd]) *"
    time = text.strip().lower()
    if not re.fullmatch(f"({part})+", time):
        raise argparse.ArgumentTypeError(f"{text!r} is not a time like 90s, 10m or 1h30m")
    return sum(float(amount) * units[unit] for amount, unit in re.findall(part, time))


def parser(description: str | None, run: str) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description, allow_abbrev=False)
    flags.add_argument(
        "--storage",
        metavar="URI",
        default=os.environ.get("CKPT_DIR", "").strip() or "checkpoints",
        help="A path or a store's URI. Default: $CKPT_DIR, else ./checkpoints.",
    )
    flags.add_argument("--run", metavar="NAME", default=run, help=f"The series to continue. Default: {run}.")
    flags.add_argument("--mirror", metavar="URI", help="A second store, which gets a copy of each checkpoint.")
    flags.add_argument("--resume", choices=["auto", "must"], help="With 'must', finding no checkpoint is an error.")
    length = flags.add_mutually_exclusive_group()
    length.add_argument("--epochs", metavar="N", type=count, help="Train this many more epochs. Also $EPOCHS.")
    length.add_argument("--until-epoch", metavar="N", type=count, help="Train until this many are done in all.")
    flags.add_argument("--duration", metavar="TIME", type=seconds, help="Train whole epochs for this long, as 10m.")
    flags.add_argument("--save-every-steps", metavar="N", type=positive, help="Instead of after every epoch.")
    flags.add_argument("--keep-last", metavar="N", type=positive, default=3, help="And the best. Default: 3.")
    flags.add_argument("--stop-after", metavar="TIME", type=seconds, help="Then save and exit with 75, as on SIGTERM.")
    flags.add_argument("--out", metavar="FILE", type=Path, help="Also write the result there.")
    flags.add_argument("--device", choices=["auto", "cpu", "gpu"], default="auto", help="auto prefers a GPU.")
    return flags


def parse(flags: argparse.ArgumentParser, default_epochs: int) -> argparse.Namespace:
    options = flags.parse_args()
    if options.out and (options.out.is_dir() or not options.out.parent.is_dir()):
        flags.error(f"--out must name a file in a directory that exists: {options.out}")
    if options.epochs is None and options.until_epoch is None and options.duration is None:
        try:
            options.epochs = count(os.environ.get("EPOCHS", "").strip() or str(default_epochs))
        except argparse.ArgumentTypeError as error:
            flags.error(f"$EPOCHS: {error}")
    if options.device == "gpu" and not torch.cuda.is_available():
        flags.exit(1, f"{flags.prog}: --device gpu was given, but PyTorch finds no GPU\n")
    options.device = own_gpu() if options.device != "cpu" and torch.cuda.is_available() else torch.device("cpu")
    return options


def own_gpu() -> torch.device:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    places = (os.environ.get(name) for name in ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"))
    torch.cuda.set_device(
        device := torch.device("cuda", int(next(filter(None, places), 0)) % torch.cuda.device_count())
    )
    return device
