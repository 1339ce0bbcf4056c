#!/usr/bin/env python3
"""Kills and resumes a job on this machine's device, and times Cairn beside its peers. It needs only torch and Cairn."""

import argparse
import hashlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import nn

sys.path.append(str(Path(__file__).resolve().parents[2] / "python/src"))  # needless once the wheel is installed
import cairn
import gpu_timings

STEPS = 48
KILLS = 3


class Noisy(torch.utils.data.Dataset[tuple[torch.Tensor, int]]):
    def __len__(self) -> int:
        return 256

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return torch.full((3, 16, 16), index % 10 / 10) + random.random() * torch.randn(3, 16, 16), index % 10


def job(store: str, device: str, snapshot: Any) -> None:
    """Prints each step, and at the end a digest of the weights."""
    torch.use_deterministic_algorithms(True)
    torch.manual_seed(0)
    width = 4096 if device == "cuda" else 64
    layers = nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 14 * 14, width)
    model = nn.Sequential(*layers, nn.Dropout(), nn.ReLU(), nn.Linear(width, 10)).to(device)
    model[0].to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimizer = torch.optim.AdamW(model.parameters(), fused=device == "cuda")
    scaler = torch.amp.GradScaler(device)
    loader = torch.utils.data.DataLoader(Noisy(), batch_size=16, shuffle=True, num_workers=2)
    with cairn.Run(store, "check", keep_last=2) as run:
        state = cairn.torch.State(run, snapshot=snapshot, model=model, optimizer=optimizer, scaler=scaler)
        step = state.resume()
        for images, labels in state.batches(loader, epochs=STEPS // len(loader)):
            with torch.autocast(device):
                loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
            scaler.scale(loss).backward()  # type: ignore[no-untyped-call]
            step += 1
            if step % 2 == 0:
                scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
            if step % 3 == 0:
                state.save(step)
            print(step, flush=True)
    sums = [
        each.flatten().contiguous().view(torch.uint8).long().cumsum(0).sum().item()
        for each in model.state_dict().values()
    ]
    print(hashlib.sha256(repr(sums).encode()).hexdigest())


def start(store: Path, device: str, snapshot: str) -> "subprocess.Popen[str]":
    command = [sys.executable, __file__, "--job", str(store), device, snapshot]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)


def check_kills(directory: Path, device: str, snapshot: str) -> bool:
    """Returns whether a job that is killed in mid-epoch ends as its unbroken twin does."""
    twin = start(directory / f"unbroken-{snapshot}", device, snapshot)
    for kill in range(1, KILLS + 1):
        with start(directory / snapshot, device, snapshot) as process:
            if any(line.strip() == str(kill * STEPS // (KILLS + 1) + 1) for line in process.stdout or ()):
                time.sleep(random.uniform(0, 0.01))
                os.killpg(process.pid, signal.SIGKILL)
    resumed = start(directory / snapshot, device, snapshot)
    ours, theirs = resumed.communicate()[0].split(), twin.communicate()[0].split()
    same = resumed.returncode == twin.returncode == 0 and ours[-1] == theirs[-1] and len(ours) < len(theirs)
    print(f"{KILLS} kills, snapshot={snapshot!r}: {'the same bits' if same else 'FAILED'}", flush=True)
    return same


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    flags.add_argument("--device", choices=["cpu", "gpu"], help="Default: a GPU if there is one.")
    flags.add_argument("--only", choices=["kills", "timings"])
    flags.add_argument("--mib", type=int, help="The state's size in the timings. Default: 1024, or 4096 on a GPU.")
    flags.add_argument("--rounds", type=int, default=5, help="Default: 5.")
    flags.add_argument("--dir", help="Where to write. It needs room for six states. Default: the temporary directory.")
    flags.add_argument("--job", nargs=3, help=argparse.SUPPRESS)
    options = flags.parse_args()
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if options.job:
        return job(*options.job)
    if options.device == "gpu" and not torch.cuda.is_available():
        flags.error("--device gpu was given, but PyTorch finds no GPU")
    if options.rounds < 1 or (options.mib is not None and options.mib < 32):
        flags.error("--rounds must be at least 1, and --mib at least 32")
    gpu = options.device != "cpu" and torch.cuda.is_available()
    device = "cuda" if gpu else "cpu"
    print(f"PyTorch {torch.__version__} on {torch.cuda.get_device_name() if gpu else 'the CPU'}", flush=True)
    with tempfile.TemporaryDirectory(dir=options.dir) as directory:
        ways = [] if options.only == "timings" else gpu_timings.WAYS[device]
        with ThreadPoolExecutor() as threads:
            results = list(threads.map(lambda way: check_kills(Path(directory), device, way), ways))
        if options.only != "kills":
            gpu_timings.report(Path(directory), device, options.mib or (4096 if gpu else 1024), options.rounds)
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
