"""A training loop that can be killed at any instant. Both samples use it."""

import json
import math
import signal
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from datetime import datetime, timedelta, timezone
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

sys.path.append(str(Path(__file__).resolve().parents[2] / "python/src"))  # needless once the wheel is installed
import cairn
import earlier

SEED = 42
SAVE_SECONDS = 300
MEASURES = "train_loss", "val_acc", "best_acc"

Examples = tuple[torch.Tensor, torch.Tensor]
Setup = tuple[torch.nn.Module, torch.optim.Optimizer, Examples, Examples]


def main(options: Namespace, build: Callable[[], Setup], batch_size: int, ranks: bool) -> None:
    """Runs the job, and exits with 75 if it was preempted and should be run again."""
    settings: dict[str, Any] = {"keep_last": options.keep_last, "keep_best": 1, "metric": "val_acc", "mode": "max"}
    settings |= {"mirror": options.mirror, "tolerate_outages": timedelta(minutes=30)}
    settings |= {"must_resume": options.resume == "must", "stop_on": [signal.SIGTERM, signal.SIGUSR1]}
    try:
        with cairn.Run(options.storage, options.run, **settings) as run:
            if run.world_size > 1 and not ranks:
                raise ValueError("This sample averages no gradients. For several ranks, run train_distributed.py")
            status = train(options, run, build, -(-batch_size // run.world_size))
    except (OSError, ValueError) as error:
        sys.exit(f"{Path(sys.argv[0]).name}: {error}")
    if dist.is_initialized():
        dist.destroy_process_group()
    sys.exit(status)


def train(options: Namespace, run: cairn.Run, build: Callable[[], Setup], batch_size: int) -> int:
    device = options.device
    torch.manual_seed(SEED)
    model, optimizer, training, validation = build()
    network = model.to(device)
    if run.world_size > 1:
        dist.init_process_group("gloo" if device.type == "cpu" else "nccl", rank=run.rank, world_size=run.world_size)
        network = torch.nn.parallel.DistributedDataParallel(model)
        # DDP rearranges its sums after the first step of a process, which must not be a step that counts.
        network(training[0][:1].to(device)).sum().backward()
        optimizer.zero_grad()
    torch.manual_seed(SEED + run.rank)
    data = TensorDataset(*training)
    loader = DataLoader(data, batch_size, sampler=DistributedSampler(data, run.world_size, run.rank, seed=SEED))

    def total(*values: float) -> list[float]:
        sums = torch.tensor(values, dtype=torch.float64, device=device)
        if run.world_size > 1:
            dist.all_reduce(sums)
        return sums.tolist()

    def say(text: str) -> None:
        print(text + "\n" if run.rank == 0 else "", end="", file=sys.stderr, flush=True)

    def save(wait: bool = False) -> None:
        measured = progress["epoch"] > 0 and state.batch in (0, len(loader))
        state.save(step, metrics={name: progress[name] for name in ("train_loss", "val_acc") if measured}, wait=wait)

    progress: dict[str, Any] = {"epoch": 0, "loss_sum": 0, "history": []} | dict.fromkeys(MEASURES)
    state = cairn.torch.State(run, model=model, optimizer=optimizer, progress=progress)
    found = earlier.resume(run, state, model, optimizer, progress)
    step, resumed = (found.step or 0) if found else 0, found is not None
    if found:
        say(f"Resumed {found.id}")
    prior, start, saved_at = progress["epoch"], time.monotonic(), time.monotonic()
    target = options.until_epoch if options.epochs is None else prior + options.epochs

    for inputs, labels in state.batches(loader, epochs=target):
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(network.train()(inputs.to(device)), labels.to(device))
        torch.autograd.backward(loss)
        optimizer.step()
        step, now = step + 1, time.monotonic()
        # Every rank must take the same turn, whatever its own clock and signals say.
        ends = (limit is not None and now - start >= limit for limit in (options.stop_after, options.duration))
        loss_sum, *turns = total(loss.item() * len(labels), run.preempted, now - saved_at >= SAVE_SECONDS, *ends)
        preempted, due, stop, time_is_up = map(bool, turns)
        progress["loss_sum"] += loss_sum
        if state.batch == len(loader):
            accuracy = total(right_guesses(model, validation, run, batch_size))[0] / len(validation[1])
            best = progress["best_acc"] is None or accuracy > progress["best_acc"]
            progress.update(train_loss=progress["loss_sum"] / len(data), loss_sum=0, epoch=state.epoch + 1)
            progress.update(val_acc=accuracy, best_acc=accuracy if best else progress["best_acc"])
            say(f"Epoch {progress['epoch']}: train_loss {progress['train_loss']:.6f}, val_acc {accuracy:.4f}")
            due = due or best or (options.save_every_steps is None and options.duration is None)
            if time_is_up or progress["epoch"] == target:
                break
        if preempted or stop:
            # After notice the job must be run again, whether or not its last save gets through.
            try:
                with run:
                    save(wait=True)
                say(f"Preempted, and saved at step {step}")
            except (cairn.StaleWriterError, cairn.DivergedError):
                raise
            except cairn.CairnError as error:
                print(f"Preempted, and the last save failed: {error}", file=sys.stderr)
            total(0)  # A launcher may end the chief soon after another rank exits.
            return cairn.EXIT_PREEMPTED
        if due or (options.save_every_steps and step % options.save_every_steps == 0):
            save()
            saved_at = now

    progress["history"].append(result := summary(progress, resumed, prior, device))
    save(wait=True)
    if (saved := run.wait(mirror=True)) and run.rank == 0:
        stored = {"checkpoint_bytes": sum(saved.files.values()), "storage_id": saved.id}
        print(line := json.dumps(result | stored, separators=(",", ":")))
        if options.out:
            options.out.write_text(line + "\n")
    total(0)
    return 0


@torch.no_grad()
def right_guesses(model: torch.nn.Module, examples: Examples, run: cairn.Run, batch_size: int) -> int:
    inputs, labels = (each[run.rank :: run.world_size].to(next(model.parameters()).device) for each in examples)
    outputs = torch.cat([model.eval()(batch) for batch in torch.split(inputs, batch_size)])
    return int((outputs.argmax(1) == labels).sum())


def summary(progress: dict[str, Any], resumed: bool, prior: int, device: torch.device) -> dict[str, object]:
    return {
        "ts": datetime.now(timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "resumed": resumed,
        "prior_total_epochs": prior,
        "epochs_this_run": progress["epoch"] - prior,
        "total_epochs": progress["epoch"],
        **{name: progress[name] if math.isfinite(progress[name] or 0) else None for name in MEASURES},
        "history_runs": len(progress["history"]) + 1,
        "device": "cpu" if device.type == "cpu" else "gpu",
    }
