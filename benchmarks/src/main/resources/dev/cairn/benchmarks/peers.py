"""The Python peers. Reads the name of a trial from each line, and prints the seconds that it took."""

import os
import shutil
import statistics
import sys
import time
import warnings
from functools import cache

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file
from torch.distributed.checkpoint._consolidate_hf_safetensors import consolidate_safetensors_files
from torch.distributed.checkpoint.planner_helpers import create_read_items_for_chunk_list

import cairn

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


class PartPlanner(dcp.DefaultLoadPlanner):
    """Asks for one rank's parts, as a DTensor would, without the cost of a process group."""

    def __init__(self, offsets: torch.Size) -> None:
        super().__init__()
        self.offsets = offsets

    def create_local_plan(self) -> dcp.LoadPlan:
        items = []
        for name, part in self.state_dict.items():
            chunk = dcp.ChunkStorageMetadata(self.offsets, part.size())
            items += create_read_items_for_chunk_list(name, self.metadata.state_dict_metadata[name], [chunk])
        return dcp.LoadPlan(items)

    def lookup_tensor(self, index: dcp.metadata.MetadataIndex) -> torch.Tensor:
        return self.state_dict[index.fqn]


@cache
def parts(axis: int, rank: int) -> dict[str, torch.Tensor]:
    return {name: value.chunk(3, axis)[rank].clone() for name, value in state.items()}


def dcp_reshard(axis: str, source: str) -> float:
    seconds = 0.0
    for rank in range(3):
        own = parts(int(axis), rank)
        offsets = [0, 0]
        offsets[int(axis)] = rank * -(-width // 3)
        reader = dcp.HuggingFaceStorageReader(source, thread_count=2)
        start = time.perf_counter()
        dcp.load(own, storage_reader=reader, planner=PartPlanner(torch.Size(offsets)), no_dist=True)
        seconds += time.perf_counter() - start
    return seconds


def dcp_consolidate(sync: str, source: str) -> float:
    folder = fresh("consolidated")

    def action() -> None:
        consolidate_safetensors_files(source, folder, dict.fromkeys(state, 1), num_threads=2)
        for name in os.listdir(folder) if sync == "1" else []:
            with open(os.path.join(folder, name), "rb") as file:
                os.fsync(file.fileno())

    return timed(action)


def bare_save(tensors: dict[str, torch.Tensor] = state) -> float:
    path = os.path.join(fresh("bare"), "state.pt")
    return timed(lambda: torch.save(tensors, path))


@cache
def open_run(store: str) -> cairn.Run:
    return cairn.Run(store, "job", keep_last=1)


def client_save(store: str, tensors: dict[str, torch.Tensor] = state) -> float:
    run = open_run(store)
    fresh("bare")
    start = time.perf_counter()
    with run.save(0) as path:
        torch.save(tensors, path / "state.pt")
    seconds = time.perf_counter() - start
    run.wait()
    return seconds


def client_tiny(store: str) -> float:
    tiny = {"bias": torch.zeros(8)}
    return statistics.median(client_save(store, tiny) - bare_save(tiny) for _ in range(5))


trials = {
    "bare-save": bare_save,
    "client-save": client_save,
    "client-tiny": client_tiny,
    "dcp-reshard": dcp_reshard,
    "dcp-consolidate": dcp_consolidate,
    "safetensors-save": lambda: save("safetensors", save_file),
    "torch-save": lambda: save("torch", torch.save),
    "dcp-save": dcp_save,
    "dcp-stall": dcp_stall,
    "safetensors-load": lambda: load("safetensors", load_file, save_file),
    "torch-load": lambda: load("torch", torch.load, torch.save),
}
for line in sys.stdin:
    trial, *arguments = line.strip().split(" ", 2)
    print(trials[trial](*arguments), flush=True)
