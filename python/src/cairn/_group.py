"""A framework's own way for ranks to meet. It is faster than the store, and works during an outage."""

from base64 import b64decode, b64encode
from typing import Protocol

from cairn._child import Answers


class Group(Protocol):
    def is_alive(self) -> bool: ...

    def gather(self, value: bytes) -> list[bytes]:
        """Returns every rank's value, in the order of the ranks."""


def answers_of(group: Group | None) -> Answers:
    """Lends a group to the Java process, for one call."""
    if group is None or not group.is_alive():
        return {}
    return {"gather": lambda ask: {"values": b",".join(map(b64encode, group.gather(b64decode(ask["value"])))).decode()}}
