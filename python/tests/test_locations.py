"""A store's URI does not become a local directory, and its secret stays out of sight."""

import os
from pathlib import Path

import pytest

import cairn


def test_a_uri_that_went_through_a_path_is_refused(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for store in Path("s3://bucket/exp").resolve(), f"{tmp_path.as_uri()}/x?kms_key=k":
        with pytest.raises(ValueError, match="looks like a URI"):
            cairn.Run(store, "job")
    assert not os.listdir(tmp_path)


def test_an_unusual_name_is_an_ordinary_directory(tmp_path):
    store = tmp_path / "s3" / "12:30" / "lr=0.1"
    with cairn.Run(store, "job") as run, run.save(1) as path:
        (path / "state").write_text("1")
    assert len(cairn.list_checkpoints(store)) == 1


def test_swapped_arguments_show_no_secret(tmp_path):
    uri = "s3://bucket/exp?endpoint=http://127.0.0.1:1&access_key=a&secret_key=hunter2"
    with pytest.raises(ValueError) as refusal:
        cairn.Run(tmp_path / "job", uri)
    assert "hunter2" not in str(refusal.value)
    with pytest.raises((ValueError, OSError)) as refusal, cairn.restore(tmp_path, uri):
        pass
    assert "hunter2" not in str(refusal.value)


def test_a_secret_in_the_uri_serves_and_is_on_no_command_line(minio):
    with cairn.Run(minio.store(), "job") as run:
        with run.save(1) as path:
            (path / "state").write_text("1")
        children = [pid for task in Path("/proc/self/task").glob("*/children") for pid in task.read_text().split()]
        lines = [Path("/proc", pid, "cmdline").read_text() for pid in children]
    assert any("\0serve\0" in line for line in lines)
    assert not any("cairn-secret" in line for line in lines)
