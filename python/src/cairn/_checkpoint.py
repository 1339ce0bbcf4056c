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


@dataclass(frozen=True)
class Restored(Checkpoint):
    """A checkpoint whose verified files are in `path` until the block ends. Large ones may be read-only."""

    path: Path


def listing(reply: list[dict[str, Any]]) -> list[Checkpoint]:
    return [Checkpoint(**_fields(metadata)) for metadata in reply]


def restored(reply: list[Any]) -> Restored:
    return Restored(**_fields(reply[0]), path=Path(reply[1]))


def _fields(metadata: dict[str, Any]) -> dict[str, Any]:
    """Turns the JSON of `cairn ls` into the fields of a `Checkpoint`."""
    return {
        "id": metadata["storage_id"],
        "step": metadata["step"],
        "created_at": datetime.fromisoformat(metadata["created_at"][:19]).replace(tzinfo=timezone.utc),
        "metrics": {name: float(value) for name, value in metadata["metrics"].items()},
        "labels": metadata["labels"],
        "files": {name: size for name, size in metadata["resources"].items() if not name.endswith("/")},
        "pinned": metadata["pinned"],
    }
