"""Small PyTorch jobs, each drawn from a seed, that use what real ones use."""

import random

import numpy as np
import torch
from torch import nn, optim
from torch.optim import lr_scheduler as schedules
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn
from torch.utils import data
from torchdata.stateful_dataloader import StatefulDataLoader

import cairn

EPOCHS = 3

OPTIMIZERS = [
    lambda groups: optim.SGD(groups, 0.01, momentum=0.9),
    lambda groups: optim.SGD(groups, 0.01),
    lambda groups: optim.Adam(groups, amsgrad=True),
    lambda groups: optim.AdamW(groups, fused=True),
    lambda groups: optim.AdamW(groups, torch.tensor(0.001)),
    lambda groups: optim.RMSprop(groups, 0.001, momentum=0.5, centered=True),
    optim.Adafactor,
    optim.Adagrad,
    optim.ASGD,
    optim.NAdam,
    optim.RAdam,
]
SCHEDULERS = [
    lambda optimizer: None,
    lambda optimizer: schedules.MultiStepLR(optimizer, [2, 5, 5]),
    lambda optimizer: schedules.CosineAnnealingWarmRestarts(optimizer, 3),
    lambda optimizer: schedules.LambdaLR(optimizer, lambda step: np.cos(step / 30)),
    lambda optimizer: schedules.OneCycleLR(optimizer, 0.01, total_steps=100, cycle_momentum=False),
    lambda optimizer: schedules.ReduceLROnPlateau(optimizer, patience=0),
    lambda optimizer: schedules.SequentialLR(
        optimizer, [schedules.LinearLR(optimizer), schedules.ExponentialLR(optimizer, 0.9)], [3]
    ),
]


def example(index):
    """Draws from all three generators."""
    return torch.full((8,), index / 20) + torch.randn(8) * random.random() + np.random.rand(), index % 8


class Examples(data.Dataset):
    def __len__(self):
        return 22

    def __getitem__(self, index):
        return example(index)


class Curriculum(Examples):
    def set_epoch(self, epoch):
        self.epoch = epoch

    def __getitem__(self, index):
        return example(index + self.epoch)


class Stream(data.IterableDataset):
    def __iter__(self):
        return map(example, random.sample(range(22), 12))


class Counting:
    """A loader with a state of its own, which carries over from epoch to epoch."""

    def __init__(self):
        self.given = 0

    def __iter__(self):
        while (self.given + 1) % 6:
            self.given += 1
            yield data.default_collate([example(self.given), example(self.given + 1)])
        self.given += 1

    def state_dict(self):
        return {"given": self.given}

    def load_state_dict(self, state):
        self.given = state["given"]


LOADERS = [
    lambda **workers: data.DataLoader(Examples(), 4, shuffle=True, **workers),
    lambda **workers: data.DataLoader(Examples(), 4, True, generator=torch.Generator().manual_seed(5), **workers),
    lambda **workers: data.DataLoader(
        Examples(), 2, sampler=data.DistributedSampler(Examples(), 2, 1), drop_last=True, **workers
    ),
    lambda **workers: data.DataLoader(Examples(), 4, sampler=data.WeightedRandomSampler(range(1, 23), 20), **workers),
    lambda **workers: data.DataLoader(Stream(), 4, **workers),
    lambda **workers: StatefulDataLoader(Examples(), 4, shuffle=True, **workers),
    lambda **workers: StatefulDataLoader(Stream(), 4, **workers),
    lambda **workers: data.DataLoader(Curriculum(), 4, **workers),
    lambda **workers: Counting(),
]


class Job:
    def __init__(self, run, seed):
        pick = random.Random(seed)
        torch.manual_seed(seed), random.seed(seed), np.random.seed(seed)
        self.dtype = pick.choice([torch.float32, torch.float32, torch.bfloat16])
        extras = [layer for layer in (nn.BatchNorm1d(8), nn.Dropout(0.3)) if pick.random() < 0.6]
        self.model = nn.Sequential(nn.Linear(8, 8), *extras, nn.Tanh(), nn.Linear(8, 8), nn.Linear(8, 8)).to(self.dtype)
        if pick.random() < 0.4:
            self.model[-1].weight = self.model[0].weight
        self.model[-2].requires_grad_(pick.random() < 0.6)
        groups = [{"params": [each for each in self.model.parameters() if each.dim() == rank]} for rank in (1, 2)]
        self.optimizer = pick.choice(OPTIMIZERS)(groups)
        self.scheduler = pick.choice(SCHEDULERS)(self.optimizer)
        scales = self.dtype is torch.float32 and pick.random() < 0.5
        self.scaler = torch.amp.GradScaler("cpu", pick.choice([2.0**8, 2.0**127]), growth_interval=2, enabled=scales)
        self.ema = AveragedModel(self.model, multi_avg_fn=get_ema_multi_avg_fn(0.9)) if pick.random() < 0.4 else None
        workers = pick.choice([0, 0, 0, 1, 2])
        self.loader = pick.choice(LOADERS)(num_workers=workers, persistent_workers=workers > 0 and pick.random() < 0.5)
        self.accumulation, self.clears_first = pick.choice([1, 1, 2, 3]), pick.random() < 0.5
        self.to_none = pick.random() < 0.7
        self.notes = {"loss": 0.0}
        self.generator = getattr(self.loader, "generator", None)
        names = "model", "optimizer", "scheduler", "scaler", "ema", "notes", "generator"
        self.state = cairn.torch.State(run, **{name: getattr(self, name) for name in names})

    def train(self, step, stop_at=None):
        """Saves and returns False at a step, or at the end of epoch -stop_at."""
        for epoch in range(self.state.epoch, EPOCHS):
            for inputs, labels in self.state.batches(self.loader, epochs=epoch + 1):
                self.learn(step, inputs.to(self.dtype), labels)
                step += 1
                if step == stop_at:
                    self.state.save(step)
                    return False
            if isinstance(self.scheduler, schedules.ReduceLROnPlateau):
                self.scheduler.step(self.notes["loss"] * random.random())
            if -1 - epoch == stop_at:
                self.state.save(step)
                return False
        return True

    def learn(self, step, inputs, labels):
        if self.clears_first and step % self.accumulation == 0:
            self.optimizer.zero_grad(self.to_none)
        # Some steps leave the last layer out, so that it has no gradient, or one of zeros.
        layers = self.model if random.random() < 0.7 else self.model[:-1]
        loss = nn.functional.cross_entropy(layers(inputs * random.random() + np.random.rand()), labels)
        self.scaler.scale(loss).backward()
        self.notes["loss"] += loss.item()
        if (step + 1) % self.accumulation == 0:
            self.scaler.step(self.optimizer)
            self.scaler.update()
            if not self.clears_first:
                self.optimizer.zero_grad(self.to_none)
            if self.scheduler and not isinstance(self.scheduler, schedules.ReduceLROnPlateau):
                self.scheduler.step()
            if self.ema:
                self.ema.update_parameters(self.model)

    def bits(self):
        objects = self.model, self.optimizer, self.scheduler, self.scaler, self.ema
        draws = random.random(), np.random.rand(), torch.rand(1)
        return bits([[each.state_dict() for each in objects if each], self.notes, draws])


def bits(value):
    """Returns what compares equal only if the types and all bits do."""
    if isinstance(value, torch.Tensor):
        content = value.detach().contiguous().view(-1).clone().view(torch.uint8).numpy().tobytes()
        return value.dtype, tuple(value.shape), content
    if isinstance(value, dict):
        return type(value), {key: bits(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [bits(each) for each in value]
    return type(value), repr(value)
