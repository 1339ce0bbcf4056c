"""The wheels, in new environments outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from xml.etree import ElementTree

import pytest

import cairn
from conftest import CHECKOUT, eventually

PIP = "--no-index", "--no-deps", "--disable-pip-version-check"

README_NEEDS = f"""
import sys, torch
sys.path.append({str(CHECKOUT / "python/tests")!r})
import trainer_jobs
trainer = trainer_jobs.hugging_face("local", trainer_jobs.Events())
model, loader, train = torch.nn.Linear(1, 1), [1.0], float
optimizer = torch.optim.SGD(model.parameters())
"""


@pytest.fixture
def run(tmp_path):
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    kept["XDG_CACHE_HOME"] = str(tmp_path / "cache")

    def one(*command, **variables):
        return subprocess.check_output(command, cwd=tmp_path, env=kept | variables, text=True)

    return one


def install(run, here, source, kind):
    run(sys.executable, "-m", "pip", "wheel", *PIP, "--no-build-isolation", "--no-cache-dir", source, CAIRN_WHEEL=kind)
    (wheel,) = here.glob("*.whl")
    # The system's packages have PyTorch.
    run(sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", "env")
    run("env/bin/python", "-m", "pip", "install", *PIP, wheel)
    return wheel


def examples(page):
    return re.findall("```python\n(.*?)```", (CHECKOUT / page).read_text(), re.DOTALL)


def test_the_plain_wheel_runs_the_first_example_of_the_docs(tmp_path, run):
    wheel = install(run, tmp_path, CHECKOUT / "python", "plain")
    assert run("env/bin/python", "-c", examples("docs/how-to/own-files.md")[0]).startswith("step 1:")
    eventually(lambda: list(tmp_path.glob("cache/cairn/*.jsa")))
    assert run("env/bin/python", "-c", examples("docs/how-to/own-files.md")[0]).startswith("step 11:")
    assert re.search(r"demo +3 .* 20 ", run("env/bin/cairn", "runs", "checkpoints"))
    assert cairn.__version__ == ElementTree.parse(CHECKOUT / "pom.xml").find("{*}version").text
    metadata = zipfile.ZipFile(wheel).read(f"cairn_checkpoints-{cairn.__version__}.dist-info/METADATA").decode()
    assert re.findall("Provides-Extra: (.*)", metadata) == ["lightning", "torch", "transformers"]
    assert "# Cairn for Python" in metadata


def test_the_platforms_wheel_is_built_from_git_and_runs_the_readme_without_java(tmp_path, run, minio):
    clone = shutil.copytree(CHECKOUT, tmp_path / "clone", ignore=shutil.ignore_patterns(".*", "target"))
    shutil.copytree(CHECKOUT / ".mvn", clone / ".mvn")
    git = "git", "-C", clone, "-c", "user.name=Cairn", "-c", "user.email=cairn@example.com"
    for command in ["init", "-q"], ["add", "."], ["commit", "-qm", "All"]:
        run(*git, *command)
    wheel = install(run, tmp_path, f"git+file://{clone}#subdirectory=python", "platform")
    assert wheel.stat().st_size < 100e6
    assert not wheel.name.endswith("any.whl")
    without_java = {"PATH": str(tmp_path / "env/bin"), "JAVA_HOME": ""}
    on_s3 = f"cairn.Run({minio.store()!r}, 'job').close()"
    run("env/bin/python", "-c", "\n".join([README_NEEDS, *examples("README.md"), on_s3]), **without_java)
    listing = run("env/bin/cairn", "ls", "checkpoints", **without_java)
    assert re.search("llama-.*-step14-", listing)
    assert re.search("mnist-.*-step10-", listing)
