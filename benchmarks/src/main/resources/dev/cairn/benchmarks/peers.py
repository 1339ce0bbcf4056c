"""The Python peers. Reads the name of a trial from each line, and prints the seconds that it took."""

import os
import shutil
import sys
import time
import warnings

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file

warnings.simplefilter("ignore")
directory, layers, width = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
state = {f"{i}.weight": torch.rand(width, width) for i in range(layers)}


def fresh(name):
    path = os.path.join(directory, name)
    shutil.rmtree(path, ignore_errors=True)
    os.makedirs(path)
    os.sync()
    return path


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def save(name, write):
    folder = fresh(name)

    def action():
        write(state, os.path.join(folder, "state"))
        for path in (os.path.join(folder, "state"), folder):
            descriptor = os.open(path, os.O_RDONLY)
            os.fsync(descriptor)
            os.close(descriptor)

    return timed(action)


def load(name, read, write):
    path = os.path.join(directory, name, "state")
    if not os.path.exists(path):
        save(name, write)
    return timed(lambda: [state[key].copy_(value) for key, value in read(path).items()])


def dcp_save():
    path = fresh("dcp")
    return timed(lambda: dcp.save(state, checkpoint_id=path, no_dist=True))


def dcp_stall():
    path, futures = fresh("dcp"), []
    seconds = timed(lambda: futures.append(dcp.async_save(state, checkpoint_id=path, no_dist=True)))
    futures[0].result()
    return seconds


trials = {
    "safetensors-save": lambda: save("safetensors", save_file),
    "torch-save": lambda: save("torch", torch.save),
    "dcp-save": dcp_save,
    "dcp-stall": dcp_stall,
    "safetensors-load": lambda: load("safetensors", load_file, save_file),
    "torch-load": lambda: load("torch", torch.load, torch.save),
}
for line in sys.stdin:
    print(trials[line.strip()](), flush=True)
