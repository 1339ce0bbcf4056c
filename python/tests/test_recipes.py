"""The recipes of docs/how-to/own-files.md, as they stand there."""

import re

import pytest

from conftest import CHECKOUT
from forks import Ranks

HEADING = """
import cairn, os, shutil, sys, torch
from pathlib import Path
store, steps, result = sys.argv[1], int(sys.argv[2]), Path(sys.argv[3])
torch.manual_seed(0)
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.Adam(model.parameters())
def train(step):
    with result.with_suffix(".steps").open("a") as file:
        print(step, file=file)
    backward(model(torch.full((2, 4), step + float(os.environ.get("RANK", 0)))).square().sum())
    optimizer.step()
    optimizer.zero_grad()
"""
SETUPS = {
    "Accelerate": """
import accelerate
accelerator = accelerate.Accelerator(cpu=True)
model, optimizer = accelerator.prepare(model, optimizer)
accelerator.scaler, backward = torch.amp.GradScaler("cpu"), torch.Tensor.backward
""",
    "Fabric": """
import lightning
fabric = lightning.Fabric(accelerator="cpu", devices=2)
fabric.launch()
(model, optimizer), backward = fabric.setup(model, optimizer), fabric.backward
""",
    "a framework that writes its own directory": """
own_directory, backward = result.with_name(f"own-{os.getpid()}"), torch.Tensor.backward
class framework:
    def train(directory, on_checkpoint):
        file, done = directory / "last/state.pt", 0
        if file.exists():
            done, weights, moments = torch.load(file)
            model.load_state_dict(weights), optimizer.load_state_dict(moments)
        for step in range(done + 1, steps + 1):
            train(step)
            file.parent.mkdir(parents=True, exist_ok=True)
            torch.save((step, model.state_dict(), optimizer.state_dict()), file)
            on_checkpoint(step)
""",
}
ENDING = "result.write_text(repr([each.tolist() for each in model.parameters()]))\n"


@pytest.mark.parametrize(("title", "ranks"), zip(SETUPS, [2, 2, 1], strict=True))
def test_a_recipe_goes_on_where_it_ended(tmp_path, title, ranks):
    page = (CHECKOUT / "docs/how-to/own-files.md").read_text()
    recipe = re.search(f"## With {title}\n.*?```python\n(.*?)```", page, re.DOTALL)[1]
    (tmp_path / "job.py").write_text(HEADING + SETUPS[title] + recipe + ENDING)
    for name, steps in ("whole", 4), ("parts", 2), ("parts", 4):
        arguments = tmp_path / f"{name}-store", steps, tmp_path / name
        assert Ranks(ranks, tmp_path / "job.py", *arguments).wait() == [0] * ranks
    assert (tmp_path / "parts").read_text() == (tmp_path / "whole").read_text()
    assert sorted((tmp_path / "parts.steps").read_text().split()) == sorted("1234" * ranks)
