"""Ends a job that has saved on a signal, in the way that its launcher expects."""

import logging
import os
import subprocess
from contextlib import suppress
from typing import Any

from cairn.lightning._support import is_a

_EXIT_SECONDS = 20

_log = logging.getLogger("cairn")


def requeue_signal(trainer: Any) -> int | None:
    """Returns the signal on which Lightning would have Slurm run the job again."""
    cluster = getattr(trainer._accelerator_connector, "cluster_environment", None)
    return cluster.requeue_signal if cluster and is_a(cluster, "SLURMEnvironment") and cluster.auto_requeue else None


def requeue() -> None:
    array = os.environ.get("SLURM_ARRAY_JOB_ID")
    job = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}" if array else os.environ["SLURM_JOB_ID"]
    try:
        subprocess.run(["scontrol", "requeue", job], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        _log.warning("Cannot requeue Slurm's job %s: %s", job, error)


def take_over_ranks(trainer: Any) -> list[subprocess.Popen[bytes]]:
    """Lightning kills the first process when one that it has started exits with 75. Now it no longer sees them."""
    watched = getattr(trainer.strategy.launcher, "procs", [])
    ranks = list(watched)
    watched.clear()
    return ranks


def await_ranks(ranks: list[subprocess.Popen[bytes]]) -> None:
    for rank in ranks:
        with suppress(subprocess.TimeoutExpired):
            rank.wait(_EXIT_SECONDS)
        rank.kill()
