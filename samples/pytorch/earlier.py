"""Moves a job to `State` from the files that it wrote by itself, as these samples did in Cairn 0.2.0."""

import json
from typing import Any

import torch

import cairn
from cairn.torch import State


def resume(
    run: cairn.Run, state: State, model: torch.nn.Module, optimizer: Any, progress: dict[str, Any]
) -> cairn.Checkpoint | None:
    try:
        state.resume()
        return state.resumed
    except cairn.IncompatibleCheckpointError:
        with run.resume() as found:
            if not found or "progress.json" not in found.files:
                raise
            from safetensors.torch import load_file

            files = found.path.glob("*.safetensors")
            tensors = {name: tensor.clone() for file in files for name, tensor in load_file(file).items()}
            progress.update(json.loads((found.path / "progress.json").read_text()))
    model.load_state_dict({name: tensor for name, tensor in tensors.items() if "/" not in name})
    moments = [
        {key.removeprefix(name + "/"): tensor for key, tensor in tensors.items() if key.startswith(name + "/")}
        for name, _ in model.named_parameters()
    ]
    optimizer.load_state_dict(optimizer.state_dict() | {"state": dict(enumerate(moments))})
    state.seek(progress["epoch"], progress.pop("batch"))
    del progress["step"]
    return found
