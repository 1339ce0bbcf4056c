"""Tiny jobs for both trainers. `python trainer_jobs.py JSON` runs one, as a user's script would."""

import hashlib
import json
import os
import random
import signal
import sys
import time
from pathlib import Path

import torch
from torch import nn
from torch.utils import data

import cairn


class Crash(Exception):
    pass


def digest(model):
    tensors = (each.full_tensor() if hasattr(each, "full_tensor") else each for each in model.state_dict().values())
    return hashlib.sha256(b"".join(each.detach().numpy().tobytes() for each in tensors)).hexdigest()


def example(index, noisy):
    own = torch.Generator().manual_seed(index)
    tokens = torch.randint(2, 32, (8,), generator=own)
    if noisy:
        tokens[random.randrange(8)] = torch.randint(2, 32, ())
    return {"input_ids": tokens, "labels": tokens}


class Examples(data.Dataset):
    def __init__(self, count=22, first=0, noisy=False):
        self.count, self.first, self.noisy = count, first, noisy

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return example(self.first + index, self.noisy)


class Stream(data.IterableDataset):
    def __init__(self, noisy=False):
        self.noisy = noisy

    def __iter__(self):
        return (example(index, self.noisy) for index in range(22))


class Events:
    """Notes each step, and does at a step what the test has asked for."""

    def __init__(self, crash_at=None, signal_at=None, number=signal.SIGTERM, progress=None, pause=0):
        self.crash_at, self.signal_at, self.number = crash_at, signal_at, number
        self.progress, self.pause, self.steps = progress, pause, []

    def __call__(self, step):
        self.steps.append(step)
        if self.progress:
            with open(self.progress, "a") as file:
                file.write(f"{step}\n")
            time.sleep(self.pause)
        if step == self.signal_at:
            os.kill(os.getpid(), self.number)
        if step == self.crash_at:
            raise Crash


def llama(lora=False):
    import transformers

    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(vocab_size=32, attention_dropout=0.2, tie_word_embeddings=True, **sizes)
    )
    if lora:
        import peft

        return peft.get_peft_model(model, peft.LoraConfig(r=2, lora_dropout=0.2, target_modules=["q_proj", "v_proj"]))
    return model


def allow_fsdp_on_the_cpu():
    """Accelerate ignores the setting unless it has GPUs."""
    from accelerate.state import AcceleratorState, DistributedType

    plain = AcceleratorState.__init__

    def with_fsdp(self, *arguments, fsdp_plugin=None, **named):
        plain(self, *arguments, fsdp_plugin=fsdp_plugin, **named)
        if fsdp_plugin:
            self.distributed_type, self.fsdp_plugin = DistributedType.FSDP, fsdp_plugin

    AcceleratorState.__init__ = with_fsdp


def hugging_face(local, events, lora=False, noisy=False, stream=False, patience=None, kind=None, model=None, **args):
    import transformers

    class Watcher(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            events(state.global_step)

    if args.get("fsdp"):
        allow_fsdp_on_the_cpu()
    usual = {"max_steps": 14, "save_steps": 2, "per_device_train_batch_size": 4, "learning_rate": 0.01}
    quiet = {"use_cpu": True, "disable_tqdm": True, "logging_steps": 1, "dataloader_pin_memory": False}
    trainer = (kind or transformers.Trainer)(
        model or llama(lora),
        transformers.TrainingArguments(str(local), **usual | quiet | args),
        train_dataset=Stream(noisy) if stream else Examples(noisy=noisy),
        eval_dataset=Examples(6, first=100),
        callbacks=[Watcher(), *([transformers.EarlyStoppingCallback(patience)] if patience else [])],
    )
    trainer.remove_callback(transformers.PrinterCallback)
    return trainer


def network(package):
    import torchmetrics

    class Network(package.LightningModule):
        def __init__(self, schedule="step", manual=False, shard=False):
            super().__init__()
            self.save_hyperparameters()
            self.automatic_optimization = not manual
            self.layers = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.3), nn.Linear(16, 2))
            self.mean = torchmetrics.MeanMetric()

        def configure_model(self):
            if self.hparams.shard:
                from torch.distributed.fsdp import fully_shard

                fully_shard(self.layers, mesh=self.device_mesh["data_parallel"])

        def loss(self, batch):
            tokens = batch.get("main", batch)["input_ids"] / 32
            more = batch["other"]["input_ids"].float().mean() / 32 if "other" in batch else 0
            return nn.functional.mse_loss(self.layers(tokens), tokens[:, :2].sin() + more)

        def training_step(self, batch, number):
            loss = self.loss(batch)
            self.mean(loss.detach())
            self.log("train_loss", loss, on_step=False, on_epoch=True, batch_size=4, sync_dist=True)
            self.log("mean", self.mean, on_step=False, on_epoch=True)
            if not self.automatic_optimization:
                self.manual_backward(loss)
                if number % 2:
                    self.optimizers().step()
                    self.optimizers().zero_grad()
            return loss

        def validation_step(self, batch):
            self.log("val_loss", self.loss(batch), batch_size=2, sync_dist=True)

        def on_train_epoch_end(self):
            # So that the bits depend on every sum of the epoch.
            with torch.no_grad():
                logged = self.trainer.callback_metrics
                self.layers[1].running_mean += 0.001 * (logged["train_loss"] + logged["mean"])

        def configure_optimizers(self):
            optimizer, schedulers = torch.optim.AdamW(self.parameters(), lr=0.1), torch.optim.lr_scheduler
            if self.hparams.schedule == "plateau":
                scheduler = schedulers.ReduceLROnPlateau(optimizer, factor=0.5, patience=0, threshold=0.9)
                return [optimizer], [{"scheduler": scheduler, "monitor": "train_loss"}]
            return [optimizer], [
                {"scheduler": schedulers.ExponentialLR(optimizer, 0.9), "interval": self.hparams.schedule}
            ]

    return Network


def lightning(local, events, package=None, model=None, saves=None, patience=None, loader=None, more=(), **args):
    if package is None:
        import lightning.pytorch as package

    class Watcher(package.Callback):
        def on_train_batch_end(self, trainer, *_):
            events(trainer.fit_loop.total_batch_idx + 1)

    package.seed_everything(0, verbose=False)
    model, loader = model or {}, {"noisy": True} | (loader or {})
    callbacks = [Watcher(), package.callbacks.ModelCheckpoint(**saves or {"every_n_train_steps": 2}), *more]
    callbacks += [package.callbacks.EarlyStopping("val_loss", patience=patience, min_delta=1)] if patience else []
    if model.get("shard"):
        args["strategy"] = package.strategies.ModelParallelStrategy(
            2, 1, save_distributed_checkpoint=model["shard"] == "distributed"
        )
    usual = {"max_epochs": 3, "accelerator": "cpu", "logger": package.loggers.CSVLogger(local), "log_every_n_steps": 1}
    quiet = {"enable_progress_bar": False, "enable_model_summary": False, "default_root_dir": local}
    trainer = package.Trainer(callbacks=callbacks, **usual | quiet | args)
    noisy, stream, several, stateful = (loader.pop(name, False) for name in ("noisy", "stream", "several", "stateful"))
    kind = data.DataLoader
    if stateful:
        from torchdata.stateful_dataloader import StatefulDataLoader as kind
    batches = kind(Stream(noisy), 4, **loader) if stream else kind(Examples(24, noisy=noisy), 4, True, **loader)
    if several:
        batches = {"main": batches, "other": data.DataLoader(Examples(8, 50, noisy), 2, True)}
    return trainer, network(package)(**model), batches, data.DataLoader(Examples(6, first=100), 2, **loader)


def run(framework, store, local, events=None, options=None, **settings):
    """Returns the digest of the model that the job ends with."""
    events = events if callable(events) else Events(**events or {})
    if framework == "lightning":
        trainer, model, *loaders = lightning(local, events, **settings)
        cairn.lightning.fit(trainer, model, *loaders, store=store, name="job", **options or {})
        return digest(model)
    trainer = hugging_face(local, events, **settings)
    cairn.transformers.train(trainer, store, "job", **options or {})
    return digest(trainer.model)


def main(result, **settings):
    ended = run(**settings)
    if os.environ.get("RANK", os.environ.get("LOCAL_RANK", os.environ.get("SLURM_PROCID", "0"))) == "0":
        Path(result).write_text(ended)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
