"""Decides which rank stores what, and gives the JSON files of a checkpoint."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from cairn._run import Run
from cairn.torch import _ranks, _tensors
from cairn.torch._objects import Flat, Model, Part
from cairn.torch._values import Json

FORMAT = 1
STATE_FILE = "state.json"

# Less is not worth a file of its own.
_LEAST_FROZEN_BYTES = 256 << 10


def family_of(rank: int) -> str:
    """Names the files of what a rank has, and the chief has not."""
    return f"ranks/{rank:05}"


class Entry(NamedTuple):
    """A tensor, as the Java process is told of it."""

    name: str
    dtype: str
    shape: Sequence[int]
    role: str
    offsets: Sequence[int]
    lengths: Sequence[int]
    sliced: bool
    replicated: bool = False


class Family(NamedTuple):
    name: str
    kind: str
    parts: list[Entry]


class Layout:
    """One save, as this rank sees it. Every rank must make one."""

    def __init__(self, run: Run, parts: Sequence[Part], flats: Mapping[str, Flat]) -> None:
        self._run, self._parts, self._flats = run, parts, flats
        self.tensors = {(name, key): tensor for name, flat in flats.items() for key, tensor in flat.tensors.items()}
        self._own_trees: dict[str, Json] = {}
        self._ranks_differ = False
        entries = {part.name: _entries(part, flats[part.name].tensors) for part in parts}
        own = self._compare(entries) if run.world_size > 1 else []
        self.families = [self._family(name, each) for name, each in entries.items() if each]
        if own:
            self.families.append(Family(family_of(run.rank), "OWN", own))

    def _family(self, name: str, entries: list[Entry]) -> Family:
        if not any(entry.sliced for entry in entries):
            return Family(name, "WHOLE", entries)
        return Family(name, "SLICED", [each for each in entries if each.sliced or self._run.rank == 0])

    def _compare(self, entries: dict[str, list[Entry]]) -> list[Entry]:
        """Replaces this rank's whole tensors by the chief's, and returns those of its own that differ."""
        run = self._run
        whole = [(name, entry) for name, each in entries.items() for entry in each if not entry.sliced]
        sums = _tensors.checksums([self.tensors[name, entry.name] for name, entry in whole])
        digests = [_digest([name, *entry[:3], own.hex()]) for (name, entry), own in zip(whole, sums, strict=True)]
        trees = {name: _digest(flat.tree) for name, flat in self._flats.items()}
        outlines = {part.name: _digest(_outline(part, entries[part.name])) for part in self._parts}
        said = {"outlines": outlines, "trees": trees, "digests": " ".join(digests)}
        everyone = _ranks.gather(run, said | ({"whole": whole} if run.rank == 0 else {}))
        _check_alike([each["outlines"] for each in everyone])
        chief = everyone[0]
        chiefs = chief["digests"].split()
        common = set(chiefs).intersection(*map(str.split, {each["digests"] for each in everyone}))
        for name, each in entries.items():
            entries[name] = [entry for entry in each if entry.sliced]
        for (name, fields), digest in zip(chief["whole"], chiefs, strict=True):
            entries[name].append(Entry(*fields)._replace(replicated=digest in common))
            self._ranks_differ |= digest not in common and Entry(*fields).role in ("TRAINED", "FROZEN")
        self._own_trees = {name: self._flats[name].tree for name in trees if trees[name] != chief["trees"][name]}
        known, own = set(chiefs), []
        for (name, entry), digest in zip(whole, digests, strict=True):
            if digest not in known:
                own.append(entry._replace(name=f"{name}/{entry.name}"))
                self.tensors[family_of(run.rank), own[-1].name] = self.tensors[name, entry.name]
        return own

    def without_replicas(self) -> list[Family]:
        """Leaves each slice to one of the ranks that hold it. Every rank must call it."""
        slices = [(family.name, entry) for family in self.families for entry in family.parts if entry.sliced]
        everyone = _ranks.gather(self._run, [[entry.offsets, entry.lengths] for _, entry in slices])
        others = set()
        for place, (name, entry) in enumerate(slices):
            holders = [rank for rank, theirs in enumerate(everyone) if theirs[place] == everyone[self._run.rank][place]]
            is_empty = 0 in entry.lengths and 0 not in entry.shape
            if is_empty or holders[place % len(holders)] != self._run.rank:
                others.add((name, entry.name))
        return [
            family._replace(parts=[entry for entry in family.parts if (family.name, entry.name) not in others])
            for family in self.families
        ]

    def files(self, own: Mapping[str, Json]) -> dict[str, str]:
        """Returns this rank's JSON files. `own` is what every rank has for itself."""
        run = self._run
        files = {family_of(run.rank) + ".json": json.dumps({**own, "objects": self._own_trees})}
        if run.rank == 0:
            objects = {part.name: {"kind": part.kind, "state": self._flats[part.name].tree} for part in self._parts}
            facts = {"cairn_torch": FORMAT, "world_size": run.world_size, "weights_differ": self._ranks_differ}
            files[STATE_FILE] = json.dumps(facts | {"objects": objects})
            files |= hugging_face_files(self._parts)
        return files


def _entries(part: Part, tensors: Mapping[str, Tensor]) -> list[Entry]:
    roles = {name: part.role(name, tensor) for name, tensor in tensors.items()}
    frozen = sum(each.numel() * each.element_size() for name, each in tensors.items() if roles[name] == "FROZEN")
    return [
        Entry(
            name,
            _tensors.DTYPE_NAMES[tensor.dtype],
            tuple(tensor.shape),
            "BUFFER" if roles[name] == "FROZEN" and frozen < _LEAST_FROZEN_BYTES else roles[name],
            *_tensors.region(tensor),
            _tensors.is_sliced(tensor),
        )
        for name, tensor in tensors.items()
    ]


def _digest(value: object) -> str:
    return hashlib.blake2b(json.dumps(value).encode(), digest_size=8).hexdigest()


def _outline(part: Part, entries: list[Entry]) -> list[object]:
    """What must be the same on all ranks."""
    return [entry[:3] for entry in entries if entry.sliced or (isinstance(part, Model) and entry.role != "OTHER")]


def _check_alike(outlines: list[dict[str, str]]) -> None:
    for rank, theirs in enumerate(outlines):
        if list(theirs) != list(outlines[0]):
            raise ValueError(f"The state has {list(outlines[0])} on rank 0, but {list(theirs)} on rank {rank}")
        for name in (name for name in theirs if theirs[name] != outlines[0][name]):
            raise ValueError(
                f"{name} has tensors of other names, types or shapes on rank {rank} than on rank 0."
                " Ranks may hold slices of one model as DTensors, but not different models"
            )


def hugging_face_files(parts: Sequence[Part]) -> dict[str, str]:
    """With these, `from_pretrained` opens the checkpoint."""
    models = [part.bare() for part in parts if isinstance(part, Model) and part.name == "model"]
    found: dict[str, Any] = {
        name: getattr(each, name, None) for each in models for name in ("config", "generation_config")
    }
    return {f"{name}.json": each.to_json_string() for name, each in found.items() if hasattr(each, "to_json_string")}
