"""The wheel, in a new environment outside the checkout. It needs the jar of `mvn package`."""

import os
import re
import subprocess
import sys

from conftest import CHECKOUT


def test_the_installed_wheel_runs_the_first_example_of_the_docs(tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command, where=tmp_path):
        return subprocess.check_output(command, cwd=where, env=environment, text=True)

    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, where=CHECKOUT / "python")
    # The system's packages have PyTorch.
    run(sys.executable, "-m", "venv", "--system-site-packages", "env")
    run("env/bin/pip", "install", "--no-index", "--disable-pip-version-check", *tmp_path.glob("*.whl"))
    example = re.search("```python\n(.*?)```", (CHECKOUT / "docs/python.md").read_text(), re.DOTALL)[1]
    assert run("env/bin/python", "-c", example).startswith("step 1:")
    assert run("env/bin/python", "-c", example).startswith("step 11:")
    assert re.search(r"demo +3 .* 20 ", run("env/bin/cairn", "runs", "checkpoints"))
