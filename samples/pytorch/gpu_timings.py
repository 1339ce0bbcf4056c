"""The measurements of gpu_check.py. Each round runs every side once, and a ratio is taken within a round."""

import os
import shutil
import statistics
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType

import cairn

WAYS: dict[str, list[Any]] = {"cpu": ["wait"], "cuda": ["wait", "overlap", "spare"]}
WIDTH = 2048
STEPS = 6

# What is compared, our figure, the peer's, and the target.
ROWS = {
    "cpu": [
        ("time blocked, over torch.save", "wait blocked", "torch.save", 0.15),
        ("time blocked, over tuned DCP's staging", "wait blocked", "dcp blocked", 1.0),
    ],
    "cuda": [
        ("training time lost, over a bare copy", "wait lost", "bare copy", 1.2),
        ("lost with 'overlap', over tuned DCP", "overlap lost", "dcp lost", 0.5),
        ("lost with 'spare', over tuned DCP", "spare lost", "dcp lost", 0.5),
    ],
    "any": [
        ("call to commit, over tuned DCP", "wait commit", "dcp commit", 0.8),
        ("resume, over torch.load", "resume", "torch.load", 0.4),
        ("resume, over dcp.load", "resume", "dcp.load", 0.8),
    ],
}


class Job:
    """Half of its state is weights, and half their momentum."""

    def __init__(self, device: str, mib: int) -> None:
        self.gpu = device == "cuda"
        self.model = nn.Sequential(*(nn.Linear(WIDTH, WIDTH, bias=False, device=device) for _ in range(mib // 32)))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-3, momentum=0.9)
        self.batch = torch.randn(2048 if self.gpu else 1, WIDTH, device=device)
        self.train(1)

    def train(self, steps: int, before_step: Callable[[], object] = lambda: None) -> None:
        for _ in range(steps):
            loss = self.model(self.batch).square().mean()
            loss.backward()
            before_step()
            self.optimizer.step()
            self.optimizer.zero_grad()

    def state(self) -> dict[str, Any]:
        return {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}

    def load(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])

    def timed(self, action: Callable[[], object]) -> float:
        """Counts until training's own stream is idle."""
        start = time.perf_counter()
        action()
        if self.gpu:
            torch.cuda.current_stream().synchronize()
        return time.perf_counter() - start


class Sides:
    def __init__(self, directory: Path, job: Job, run: cairn.Run, ways: list[Any]) -> None:
        self.directory, self.job, self.run = directory, job, run
        self.states = {
            way: cairn.torch.State(run, snapshot=way, model=job.model, optimizer=job.optimizer) for way in ways
        }
        self.stager = DefaultStager(StagingOptions(job.gpu, True, True, job.gpu))
        self.tensors = [*job.model.parameters(), *(each["momentum_buffer"] for each in job.optimizer.state.values())]
        self.pinned = [torch.empty(each.shape, pin_memory=True) for each in self.tensors if job.gpu]
        self.staged: Any = None
        self.step = 0

    def saves(self) -> dict[str, float]:
        job, file, folder = self.job, self.directory / "state.pt", self.directory / "dcp"
        seconds = {"bare copy": job.timed(self.bare_copy)} if job.gpu else {}
        for way, state in self.states.items():
            self.step += 1
            # Neither side's time includes deleting its last checkpoint.
            for old in self.directory.glob("timings/job-*"):
                shutil.rmtree(old)
            os.sync()
            seconds |= self.measure(way, lambda state=state: state.save(self.step), self.run.wait)  # type: ignore[misc]
        shutil.rmtree(folder, ignore_errors=True)
        os.sync()
        seconds |= self.measure("dcp", lambda: self.dcp_save(folder), lambda: self.staged.upload_completion.result())
        self.staged = None
        if not (job.gpu and file.exists()):
            file.unlink(missing_ok=True)
            seconds["torch.save"] = job.timed(lambda: torch.save(job.state(), file))
            os.sync()
        return seconds

    def loads(self) -> dict[str, float]:
        job, file, folder, seconds = self.job, self.directory / "state.pt", self.directory / "dcp", {}
        seconds["resume"] = job.timed(self.states["wait"].resume)
        seconds["torch.load"] = job.timed(lambda: job.load(torch.load(file)))
        seconds["dcp.load"] = job.timed(lambda: dcp.load(job.state(), checkpoint_id=folder))  # type: ignore[attr-defined]
        return seconds

    def measure(self, side: str, save: Callable[[], object], wait: Callable[[], object]) -> dict[str, float]:
        """On a GPU, the time lost is that of some steps after a save, less that of as many without one."""
        job, steps = self.job, STEPS if self.job.gpu else 0
        alone = job.timed(lambda: job.train(steps))
        start = time.perf_counter()
        save()
        if not job.gpu:
            self.await_staging()
        blocked = time.perf_counter() - start
        lost = blocked + job.timed(lambda: job.train(steps, self.await_staging)) - alone
        wait()
        return {f"{side} blocked": blocked, f"{side} lost": lost, f"{side} commit": time.perf_counter() - start}

    def await_staging(self) -> None:
        if self.staged:
            self.staged.staging_completion.result()

    def dcp_save(self, folder: Path) -> None:
        self.staged = dcp.async_save(  # type: ignore[attr-defined]
            self.job.state(),
            checkpoint_id=folder,
            async_stager=self.stager,
            async_checkpointer_type=AsyncCheckpointerType.PROCESS,
        )

    def bare_copy(self) -> None:
        for target, source in zip(self.pinned, self.tensors, strict=True):
            target.copy_(source.detach(), non_blocking=True)


def share_written_when_frozen(directory: Path, device: str) -> float:
    """A file that is reused is a link. The first two saves each make a copy, and the third is like all later ones."""
    model = nn.Sequential(*(nn.Linear(512, 512, device=device) for _ in range(100)))
    model[1:].requires_grad_(False)
    known: dict[int, int] = {}
    with cairn.Run(directory, "frozen") as run:
        state, totals = cairn.torch.State(run, model=model), []
        for step in range(3):
            nn.init.normal_(next(model.parameters()))
            state.save(step, wait=True)
            known |= {file.stat().st_ino: file.stat().st_size for file in directory.rglob("*") if file.is_file()}
            totals.append(sum(known.values()))
    return (totals[2] - totals[1]) / totals[0]


def report(directory: Path, device: str, mib: int, rounds: int) -> None:
    warnings.simplefilter("ignore")
    os.environ.setdefault("MASTER_ADDR", "127.0.0.1")
    dist.init_process_group("gloo", init_method=f"file://{directory}/group", rank=0, world_size=1)
    with cairn.Run(directory / "timings", "job") as run:
        sides = Sides(directory, Job(device, mib), run, WAYS[device])
        # A first round warms every side up. Loads come last: they replace tensors, whose copies DCP would reuse.
        saves, loads = ([part() for _ in range(rounds + 1)][1:] for part in (sides.saves, sides.loads))
        results = [one | other for one, other in zip(saves, loads, strict=True)]
        sides.stager.close()
    print(f"{mib} MiB of state, {rounds} rounds\n{'':42}{'Cairn':>8}{'peer':>8}{'ratio':>8}  spread         target")
    for what, ours, peers, target in ROWS[device] + ROWS["any"]:
        ratios = sorted(each[ours] / each[peers] for each in results)
        medians = [
            *(statistics.median(each[side] for each in results) for side in (ours, peers)),
            statistics.median(ratios),
        ]
        verdict = "met" if ratios[-1] <= target else "missed" if ratios[0] > target else "tie"
        figures = "".join(f"{median:8.3f}" for median in medians)
        print(f"{what:42}{figures}  {ratios[0]:5.2f} to {ratios[-1]:5.2f} {target:<5}{verdict}", flush=True)
    share = share_written_when_frozen(directory / "frozen", device)
    print(
        f"{'bytes with 99% frozen, over a full save':58}{share:8.3f}{'':17}0.02 {'met' if share <= 0.02 else 'missed'}"
    )
    dist.destroy_process_group()
