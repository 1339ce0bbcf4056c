"""What is known of a checkpoint."""

from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Checkpoint:
    """A committed checkpoint. `files` has the size of each file, by its path in the checkpoint."""

    id: str
    step: int | None
    created_at: datetime
    metrics: dict[str, float]
    labels: dict[str, str]
    files: dict[str, int]
    pinned: bool

    @property
    def diverged(self) -> bool:
        """Whether its weights are not finite."""
        return self.labels.get("cairn.diverged") == "true"

    @property
    def partial(self) -> bool:
        """Whether it is slim or an average, so that no run can go on from it."""
        return self.labels.get("cairn.partial") == "true"


@dataclass(frozen=True)
class Restored(Checkpoint):
    """A checkpoint whose verified files are in `path` until the block ends. Large ones may be read-only."""

    path: Path


def id_of(checkpoint: Checkpoint | str | int) -> str:
    if isinstance(checkpoint, Checkpoint):
        return checkpoint.id
    if not isinstance(checkpoint, str) and not hasattr(checkpoint, "__index__"):
        raise TypeError(f"Give a Checkpoint, an id or a step, and not {checkpoint!r:.200}")
    return checkpoint if isinstance(checkpoint, str) else str(int(checkpoint))


def listing(reply: list[dict[str, Any]]) -> list[Checkpoint]:
    return [Checkpoint(**_fields(metadata)) for metadata in reply]


def restored(reply: list[Any]) -> Restored:
    return Restored(**_fields(reply[0]), path=Path(reply[1]))


def numbers(metrics: dict[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in metrics.items()}


def time_of(text: str) -> datetime:
    return datetime.fromisoformat(text[:19]).replace(tzinfo=timezone.utc)


def _fields(metadata: dict[str, Any]) -> dict[str, Any]:
    """Turns the JSON of `cairn ls` into the fields of a `Checkpoint`."""
    return {
        "id": metadata["storage_id"],
        "step": metadata["step"],
        "created_at": time_of(metadata["created_at"]),
        "metrics": numbers(metadata["metrics"]),
        "labels": metadata["labels"],
        "files": {name: size for name, size in metadata["resources"].items() if not name.endswith("/")},
        "pinned": metadata["pinned"],
    }
