#!/usr/bin/env python3
"""Times how long training waits for a save of Hugging Face's and Lightning's trainers, with Cairn and without."""

import argparse
import logging
import os
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lightning
import torch
import transformers
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader

sys.path.append(str(Path(__file__).resolve().parents[2] / "python/src"))  # needless once the wheel is installed

import cairn

TARGET = 0.25
SAVES = 4

# A layer has 48 MiB of weights and AdamW's moments.
LAYER_MIB = 48


class Clock:
    """Notes the time from the end of each step to the start of the next. A save follows every second step."""

    def __init__(self, is_stored: Callable[[int], bool]) -> None:
        self._is_stored, self._ended = is_stored, 0.0
        self._gaps: list[float] = []

    def end(self) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self._ended = time.perf_counter()

    def start(self, done: int) -> None:
        if done:
            self._gaps.append(time.perf_counter() - self._ended)
        # In a real job, saves are minutes apart.
        while done and done % 2 == 0 and not self._is_stored(done):
            time.sleep(0.5)
        os.sync()

    def wait(self) -> float:
        return statistics.median(self._gaps[1::2]) - statistics.median(self._gaps[::2])


def llama(mib: int) -> Any:
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_hidden_layers": max(1, round(mib / LAYER_MIB))}
    return transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model("llama", vocab_size=1024, **sizes)
    )  # type: ignore[no-untyped-call]


def examples() -> Any:
    return [{"input_ids": torch.arange(4), "labels": torch.arange(4)}] * (2 * SAVES + 1)


def with_transformers(model: Any, clock: Clock, local: Path, store: Path | None) -> None:
    class Timed(transformers.TrainerCallback):
        def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            clock.start(state.global_step)

        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            clock.end()

    args = transformers.TrainingArguments(
        str(local), num_train_epochs=1, per_device_train_batch_size=1, save_steps=2, disable_tqdm=True
    )
    trainer = transformers.Trainer(model, args, train_dataset=examples(), callbacks=[Timed()])
    trainer.remove_callback(transformers.PrinterCallback)
    if store:
        cairn.transformers.train(trainer, store, "job")
    else:
        trainer.train()


def with_lightning(model: Any, clock: Clock, local: Path, store: Path | None) -> None:
    class Timed(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def training_step(self, batch: Any) -> Any:
            return self.model(**batch).loss

        def configure_optimizers(self) -> Any:
            return torch.optim.AdamW(self.parameters(), fused=True)

        def on_train_batch_start(self, batch: Any, number: int) -> None:
            clock.start(number)

        def optimizer_step(self, *arguments: Any, **named: Any) -> None:
            super().optimizer_step(*arguments, **named)
            clock.end()

    saves = ModelCheckpoint(local, every_n_train_steps=2, save_top_k=-1)
    trainer = lightning.Trainer(
        max_epochs=1, devices=1, callbacks=[saves], logger=False, enable_progress_bar=False, enable_model_summary=False
    )
    if store:
        cairn.lightning.fit(trainer, Timed(), DataLoader(examples()), store=store, name="job")
    else:
        trainer.fit(Timed(), DataLoader(examples()))


def measure(job: Callable[..., None], options: argparse.Namespace, with_cairn: bool) -> float:
    with tempfile.TemporaryDirectory(dir=options.dir) as here:
        store = Path(here, "store") if with_cairn else None
        clock = Clock(lambda step: not store or any(each.step == step for each in cairn.list_checkpoints(store)))
        job(llama(options.mib), clock, Path(here, "local"), store)
        return clock.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=1024, help="The size of the weights and the optimizer's state.")
    parser.add_argument("--rounds", type=int, default=5, help=f"Each round has {SAVES} saves on each side.")
    parser.add_argument("--dir", help="Where the checkpoints go.")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    for name, job in ("Hugging Face", with_transformers), ("Lightning", with_lightning):
        rounds = [(measure(job, options, True), measure(job, options, False)) for _ in range(options.rounds)]
        ours, theirs = (statistics.median(side) for side in zip(*rounds, strict=True))
        ratios = [own / plain for own, plain in rounds]
        ratio = statistics.median(ratios)
        print(
            f"{name}: waits {ours:.3f} s, and {theirs:.3f} s without Cairn. Ratio {ratio:.3f}"
            f" ({min(ratios):.2f} to {max(ratios):.2f}), target {TARGET}: {'met' if ratio <= TARGET else 'missed'}"
        )


if __name__ == "__main__":
    main()
