"""ranks_job.py STORE ddp|fsdp KILL_AT. A rank kills itself at that step. Each rank prints its final bits."""

import hashlib
import os
import random
import signal
import sys

import numpy as np
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader, DistributedSampler

import cairn
from jobs import Examples, bits

store, strategy, kill_at = sys.argv[1:]
dist.init_process_group("gloo")
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 9), nn.BatchNorm1d(9), nn.Dropout(), nn.Linear(9, 1), nn.Linear(1, 8))
if strategy == "ddp":
    network = nn.parallel.DistributedDataParallel(model)
else:
    network = fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
optimizer = torch.optim.AdamW(network.parameters(), foreach=True)
loader = DataLoader(Examples(), 2, sampler=DistributedSampler(Examples()), drop_last=True, num_workers=1)
with cairn.Run(store, "job", keep_last=2) as run:
    torch.manual_seed(run.rank), random.seed(run.rank), np.random.seed(run.rank)
    state = cairn.torch.State(run, model=network, optimizer=optimizer, notes=(notes := {"loss": 0.0}))
    first = step = state.resume()
    for inputs, labels in state.batches(loader, epochs=4):
        step += 1
        if strategy == "ddp":
            network.require_backward_grad_sync = step % 2 == 0
        loss = nn.functional.cross_entropy(network(inputs), labels)
        loss.backward()
        notes["loss"] += loss.item()
        if step % 2 == 0:
            optimizer.step()
            optimizer.zero_grad(set_to_none=False)
        if step % 2:
            state.save(step)
        if step == int(kill_at) and run.rank == step % 2:
            os.kill(os.getpid(), signal.SIGKILL)
own = [each.to_local() if hasattr(each, "to_local") else each for each in model.parameters()]
buffers = list(model.buffers()) if strategy == "fsdp" or run.rank == 0 else []
os.write(1, f"{run.rank} {hashlib.sha256(repr(bits([own, buffers, notes])).encode()).hexdigest()} {first}\n".encode())
dist.barrier()
del network
dist.destroy_process_group()
