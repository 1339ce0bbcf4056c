"""Runs the Python examples of the manual that no other test runs."""

import re

import pytest
import torch
import torch.distributed.checkpoint as dcp

import cairn
import trainer_jobs
from conftest import CHECKOUT

# These are run, and their results checked, by test_wheel, test_state, test_recipes and test_store.
RUN_ELSEWHERE = {
    "README.md": [0, 1],
    "docs/start/pytorch.md": [0],
    "docs/how-to/own-files.md": [0, 2, 3, 4],
    "docs/how-to/serving.md": [0, 1],
    "docs/how-to/sweeps.md": [0],
}
PAGES = ["README.md", "python/README.md", *sorted(str(p.relative_to(CHECKOUT)) for p in CHECKOUT.glob("docs/**/*.md"))]
EXAMPLES = {
    f"{page}-{number}": example
    for page in PAGES
    for number, example in enumerate(re.findall("```python\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL))
    if number not in RUN_ELSEWHERE.get(page, [])
}


def taken_for_granted(example):
    if "cairn.transformers" in example:
        return {"trainer": trainer_jobs.hugging_face("local", trainer_jobs.Events(), max_steps=2)}
    if "cairn.lightning" in example:
        trainer, model, loader, _ = trainer_jobs.lightning("local", trainer_jobs.Events(), max_epochs=1)
        return {"trainer": trainer, "model": model, "loader": loader}
    model = torch.nn.Linear(1, 1)
    optimizer = torch.optim.SGD(model.parameters())
    torch.save({"state_dict": model.state_dict()}, "last.ckpt")
    names = {"model": model, "optimizer": optimizer, "state_dict": model.state_dict(), "dcp": dcp, "step": 1}
    names |= {"scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 1), "loader": [1.0], "validate": lambda: 0.5}
    names["train"] = lambda batch: optimizer.step()
    if "cairn.Run(" not in example and re.search(r"\b(run|state)\.", example):
        names["run"] = cairn.Run("checkpoints", "job")
        names["state"] = cairn.torch.State(names["run"], model=model, optimizer=optimizer, scheduler=names["scheduler"])
        names["state"].resume()
    return names


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    example = EXAMPLES[name].replace("s3://bucket/exp-7", "bucket").replace("/scratch/exp-7", "scratch")
    names = {"cairn": cairn, **taken_for_granted(example)}
    exec(example, names)
    if "run" in names:
        names["run"].close()
    if re.search(r"\.save\(|cairn\.(transformers|lightning)", example) and "should_stop" not in example:
        assert list(tmp_path.glob("*/*/manifest.json"))
    else:
        assert list(tmp_path.glob("*/_writers/*/[0-9]*")) or list(tmp_path.glob("model/model.safetensors"))
