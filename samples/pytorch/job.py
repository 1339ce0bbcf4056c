"""A training loop that can be killed at any instant. Both samples use it, and it has all their calls to Cairn."""

import argparse
import json
import math
import os
import signal
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from pathlib import Path

import torch
import torch.distributed as dist

from state import State

sys.path.append(str(Path(__file__).resolve().parents[2] / "python/src"))  # needless once the wheel is installed
import cairn

SEED = 42
SAVE_SECONDS = 300

Examples = tuple[torch.Tensor, torch.Tensor]


@dataclass
class Data:
    training: Examples
    validation: Examples
    batch_size: int


def main(options: argparse.Namespace, build: Callable[[torch.device], tuple[State, Data]], ranks: bool) -> None:
    """Runs the job, and exits with 75 if it was preempted and should be run again."""
    try:
        with cairn.Run(
            options.storage,
            options.run,
            keep_last=options.keep_last,
            keep_best=1,
            metric="val_acc",
            mode="max",
            mirror=options.mirror,
            tolerate_outages=timedelta(minutes=30),
            must_resume=options.resume == "must",
            stop_on=[signal.SIGTERM, signal.SIGUSR1],
        ) as run:
            if run.world_size > 1 and not ranks:
                raise ValueError("This sample averages no gradients. For several ranks, run train_distributed.py")
            device = _device(options.device)
            torch.manual_seed(SEED)
            status = Job(options, run, device, *build(device)).finish()
    except (OSError, ValueError) as error:
        sys.exit(f"{Path(sys.argv[0]).name}: {error}")
    sys.exit(status)


def _device(choice: str) -> torch.device:
    if choice == "gpu" and not torch.cuda.is_available():
        raise ValueError("--device gpu was given, but PyTorch finds no GPU")
    if choice == "cpu" or not torch.cuda.is_available():
        return torch.device("cpu")
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    places = (os.environ.get(name) for name in ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"))
    device = torch.device("cuda", int(next(filter(None, places), 0)) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    return device


class Job:
    def __init__(self, options: argparse.Namespace, run: cairn.Run, device: torch.device, state: State, data: Data):
        self.options, self.run, self.device, self.state, self.data = options, run, device, state, data
        with run.resume() as found:
            self.resumed = found is not None
            if found:
                state.read(found.path)
                self.say(f"Resumed {found.id}")
        self.progress = state.progress
        self.prior_epochs = self.progress.epoch
        self.start = self.last_save = time.monotonic()
        self.network = state.model if run.world_size == 1 else self.join_ranks()

    def join_ranks(self) -> torch.nn.Module:
        backend = "nccl" if self.device.type == "cuda" else "gloo"
        dist.init_process_group(backend, rank=self.run.rank, world_size=self.run.world_size)
        network = torch.nn.parallel.DistributedDataParallel(self.state.model)
        # DDP rearranges its sums after the first step of a process, which must not be a step that counts.
        network(self.data.training[0][:1].to(self.device)).sum().backward()
        return network

    def say(self, text: str) -> None:
        if self.run.rank == 0:
            print(text, file=sys.stderr, flush=True)

    def finish(self) -> int:
        status = self.complete() if self.train() else self.stop()
        if self.run.world_size > 1:
            # A launcher may end the chief soon after another rank exits, so all wait for its save.
            self.total(0)
            # If DDP outlives the group, freeing it can deadlock with Gloo's threads over the GIL.
            del self.network
            dist.destroy_process_group()
        return status

    def complete(self) -> int:
        result = self.result()
        self.progress.history.append(result)
        self.save(wait=True)
        saved = self.run.wait(mirror=True)
        if saved and self.run.rank == 0:
            stored = {"checkpoint_bytes": sum(saved.files.values()), "storage_id": saved.id}
            line = json.dumps(result | stored, separators=(",", ":"))
            print(line)
            if self.options.out:
                self.options.out.write_text(line + "\n")
        return 0

    def stop(self) -> int:
        """After notice the job must be run again, whether or not its last save gets through."""
        try:
            with self.run:
                self.save(wait=True)
            self.say(f"Preempted, and saved at step {self.progress.step}")
        except cairn.StaleWriterError:
            raise
        except cairn.CairnError as error:
            print(f"Preempted, and the last save failed: {error}", file=sys.stderr)
        return cairn.EXIT_PREEMPTED

    def train(self) -> bool:
        """Trains up to the last save, and returns False if it was preempted first."""
        options, progress = self.options, self.progress
        target = options.until_epoch
        if target is None:
            target = math.inf if options.epochs is None else progress.epoch + options.epochs
        while progress.epoch < target:
            loss = self.step()
            now = time.monotonic()
            # Every rank must take the same turn, whatever its own clock and signals say.
            loss, stop, overdue, time_is_up = self.total(
                loss,
                self.run.preempted or (options.stop_after is not None and now - self.start >= options.stop_after),
                now - self.last_save >= SAVE_SECONDS,
                options.duration is not None and now - self.start >= options.duration,
            )
            progress.loss_sum += loss
            due = bool(overdue) or (options.save_every_steps and progress.step % options.save_every_steps == 0)
            if progress.batch * self.data.batch_size >= len(self.data.training[1]):
                due = self.end_epoch() or due or (options.save_every_steps is None and options.duration is None)
                if time_is_up or progress.epoch == target:
                    break
            if stop:
                return False
            if due:
                self.save()
        return True

    def step(self) -> float:
        """Trains on this rank's part of the next batch, and returns the sum of its losses."""
        progress, run, (inputs, labels) = self.progress, self.run, self.data.training
        order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(SEED + progress.epoch))
        batch = order[progress.batch * self.data.batch_size :][: self.data.batch_size]
        own = batch[run.rank :: run.world_size]
        torch.manual_seed(progress.step * run.world_size + run.rank)
        self.state.optimizer.zero_grad()
        outputs = self.network.train()(inputs[own].to(self.device))
        loss = torch.nn.functional.cross_entropy(outputs, labels[own].to(self.device), reduction="sum")
        torch.autograd.backward(loss * run.world_size / len(batch))
        self.state.optimizer.step()
        progress.step += 1
        progress.batch += 1
        return loss.item()

    def total(self, *values: float) -> list[float]:
        sums = torch.tensor(values, dtype=torch.float64, device=self.device)
        if self.run.world_size > 1:
            dist.all_reduce(sums)
        return sums.tolist()

    @torch.no_grad()
    def end_epoch(self) -> bool:
        """Validates, and returns whether the accuracy is the best so far."""
        progress, (inputs, labels) = self.progress, self.data.validation
        own = torch.arange(len(labels))[self.run.rank :: self.run.world_size]
        right = 0
        for batch in torch.split(own, self.data.batch_size):
            guesses = self.state.model.eval()(inputs[batch].to(self.device)).argmax(1).cpu()
            right += int((guesses == labels[batch]).sum())
        accuracy = self.total(right)[0] / len(labels)
        is_best = progress.best_acc is None or accuracy > progress.best_acc
        progress.train_loss = progress.loss_sum / len(self.data.training[1])
        progress.val_acc, progress.best_acc = accuracy, accuracy if is_best else progress.best_acc
        progress.epoch, progress.batch, progress.loss_sum = progress.epoch + 1, 0, 0
        self.say(f"Epoch {progress.epoch}: train_loss {progress.train_loss:.6f}, val_acc {accuracy:.4f}")
        return is_best

    def save(self, wait: bool = False) -> None:
        run, progress = self.run, self.progress
        sharded = getattr(self.options, "sharded", False)
        self.last_save = time.monotonic()
        if sharded or run.rank == 0:
            measured = {"train_loss": progress.train_loss, "val_acc": progress.val_acc} if progress.batch == 0 else {}
            metrics = {name: value for name, value in measured.items() if value is not None}
            diverged = not all(parameter.isfinite().all() for parameter in self.state.model.parameters())
            with run.save(progress.step, metrics=metrics, all_ranks=sharded, diverged=diverged, wait=wait) as path:
                self.state.write(path, run.rank, run.world_size if sharded else 1)

    def result(self) -> dict[str, object]:
        progress = self.progress
        measures = {"train_loss": progress.train_loss, "val_acc": progress.val_acc, "best_acc": progress.best_acc}
        return {
            "ts": datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
            "resumed": self.resumed,
            "prior_total_epochs": self.prior_epochs,
            "epochs_this_run": progress.epoch - self.prior_epochs,
            "total_epochs": progress.epoch,
            **{name: value if value is not None and math.isfinite(value) else None for name, value in measures.items()},
            "history_runs": len(progress.history) + 1,
            "device": "gpu" if self.device.type == "cuda" else "cpu",
        }
