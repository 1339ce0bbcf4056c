"""All that a job needs in order to go on, as the files of a checkpoint."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file


@dataclass
class Progress:
    """There is no random state to keep, because every step seeds itself from its number."""

    step: int = 0
    epoch: int = 0
    batch: int = 0
    loss_sum: float = 0
    train_loss: float | None = None
    val_acc: float | None = None
    best_acc: float | None = None
    history: list[dict[str, object]] = field(default_factory=list)


@dataclass
class State:
    model: torch.nn.Module
    optimizer: torch.optim.Optimizer
    progress: Progress = field(default_factory=Progress)

    def write(self, directory: Path, share: int = 0, shares: int = 1) -> None:
        """Writes everything, or one rank's share of the tensors."""
        moments = {
            f"{name}/{kind}": value
            for name, parameter in self.model.named_parameters()
            for kind, value in self.optimizer.state.get(parameter, {}).items()
        }
        suffix = "" if shares == 1 else f"-{share + 1:05}-of-{shares:05}"
        for family, tensors in ("model", self.model.state_dict()), ("optimizer", moments):
            save_file(dict(list(tensors.items())[share::shares]), directory / f"{family}{suffix}.safetensors")
        if share == 0:
            (directory / "progress.json").write_text(json.dumps(asdict(self.progress), indent=2))

    def read(self, directory: Path) -> None:
        if not (directory / "progress.json").exists():
            raise ValueError("The run's checkpoint has no progress.json, so another program saved it. Use --run")
        self.model.load_state_dict(_tensors(directory, "model"))
        places = {name: place for place, (name, _) in enumerate(self.model.named_parameters())}
        optimizer = self.optimizer.state_dict()
        for key, value in _tensors(directory, "optimizer").items():
            name, kind = key.split("/")
            optimizer["state"].setdefault(places[name], {})[kind] = value
        self.optimizer.load_state_dict(optimizer)
        self.progress = Progress(**json.loads((directory / "progress.json").read_text()))


def _tensors(directory: Path, family: str) -> dict[str, torch.Tensor]:
    # The files are mapped, and gone once the resume ends.
    files = directory.glob(f"{family}*.safetensors")
    return {name: tensor.clone() for file in files for name, tensor in load_file(file).items()}
