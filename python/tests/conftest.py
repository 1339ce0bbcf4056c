import contextlib
import os
import signal
import socket
import subprocess
import sys
import textwrap
import time
import uuid
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]

os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    NO_GCE_CHECK="true",
    MINIO_UPDATE="off",
    HF_HUB_OFFLINE="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    GLOO_SOCKET_IFNAME="lo",
    OMP_NUM_THREADS="1",
    JAVA_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    PYTHONPATH=f"{CHECKOUT}/python/src:{CHECKOUT}/python/tests",
)


def save(run, step, **options):
    with run.save(step, **options) as path:
        (path / "state").write_text(f"step {step}")


def resumed(run, *arguments):
    with run.resume(*arguments) as found:
        return found and (found.path / "state").read_text()


def steps(checkpoints):
    return [each.step for each in checkpoints]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def eventually(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def children(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for task in tasks for child in task.read_text().split()]


def java_of(pid):
    return next(child for child in children(pid) if Path(f"/proc/{child}/comm").read_text() == "java\n")


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def torchrun(*arguments, ranks=2):
    port = f"--master-port={free_port()}"
    return ["torchrun", "--nnodes=1", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1", port, *arguments]


class Minio:
    def __init__(self, directory):
        self.directory, self.address = directory, f"127.0.0.1:{free_port()}"
        (directory / "data/bucket").mkdir(parents=True)
        self.start()

    def start(self):
        log = self.directory / "log"
        places = ["--config-dir", self.directory / "config", "--certs-dir", self.directory / "certs"]
        account = {"MINIO_ROOT_USER": "cairn-test", "MINIO_ROOT_PASSWORD": "cairn-secret", "MINIO_BROWSER": "off"}
        with log.open("w") as out:
            command = ["minio", *places, "server", "--address", self.address, self.directory / "data"]
            self.process = subprocess.Popen(command, env=os.environ | account, stdout=out, stderr=out)
        eventually(lambda: "API:" in log.read_text())

    def stop(self):
        self.process.kill()
        self.process.wait()

    def store(self):
        settings = f"endpoint=http://{self.address}&region=us-east-1&access_key=cairn-test&secret_key=cairn-secret"
        return f"s3://bucket/{uuid.uuid4()}?{settings}"


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    server = Minio(tmp_path_factory.mktemp("minio"))
    yield server
    server.stop()


@pytest.fixture(params=["disk", "minio"])
def store(request, tmp_path):
    return str(tmp_path / "store") if request.param == "disk" else request.getfixturevalue("minio").store()


@pytest.fixture
def start():
    """Starts commands, each in a process group of its own, which ends with the test."""
    with contextlib.ExitStack() as started:

        def end(process):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        def one(*command, **options):
            options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True} | options
            process = started.enter_context(subprocess.Popen([str(word) for word in command], **options))
            started.callback(end, process)
            return process

        yield one


@pytest.fixture
def script(start):
    """Starts Python on some code, with a store in `store`."""

    def one(store, code):
        heading = f"import cairn, os, signal, sys, time\nstore = {str(store)!r}\n"
        return start(sys.executable, "-u", "-c", heading + textwrap.dedent(code))

    return one


@pytest.fixture
def signals_restored():
    """A run that has had its signal keeps the handlers, since its script is about to exit."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGUSR1)}
    yield
    for number, handler in handlers.items():
        signal.signal(number, handler)
