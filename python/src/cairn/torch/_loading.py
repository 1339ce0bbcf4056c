"""Loads a checkpoint into live objects. The Java process reads and verifies, and this copies into the tensors."""

import json
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from cairn._checkpoint import Checkpoint, listing
from cairn._errors import IncompatibleCheckpointError, UnsupportedFormatError
from cairn._run import Run
from cairn.torch import _cuda, _tensors, _values
from cairn.torch._layout import FORMAT, STATE_FILE, family_of, hugging_face_files
from cairn.torch._memory import HEADER_BYTES, SharedMemory
from cairn.torch._objects import Load, Part, Stored
from cairn.torch._snapshots import Snapshots, gpu_of
from cairn.torch._values import Json

# One window is filled while the other is emptied. An object store needs this much to keep its requests busy.
WINDOW_BYTES = 128 << 20

_CONFIG = "config.json"
_ALIGNMENT = 64
_MOST_LISTED = 30

_log = logging.getLogger("cairn")


class _Piece(NamedTuple):
    """A part of a stored tensor, and where it goes."""

    request: dict[str, Any]
    target: Tensor


class Loading:
    """One resume. If a checkpoint turns out to be damaged, an older one replaces all that it has set."""

    def __init__(self, run: Run, parts: Sequence[Part]) -> None:
        self._run, self._parts = run, parts
        self._loads: dict[str, Load] = {}
        self._batches: list[list[_Piece]] = []
        self._memory: SharedMemory
        self.has_overwritten = False
        self.world_size = 0
        self.own: Json = None

    def run(self, checkpoint: str | None) -> Checkpoint | None:
        run = self._run
        Snapshots.of(run).copier.finish()
        found = run._call_after_save(
            "load",
            {"plan": self._plan, "take": self._take},
            checkpoint=checkpoint,
            all_ranks=True,
            files=[STATE_FILE, _CONFIG, *{family_of(rank) + ".json" for rank in (0, run.rank)}],
            families=[family_of(run.rank), *(part.name for part in self._parts)],
        )
        self._batches = []
        for part in self._parts if found else ():
            part.finish(self._loads.pop(part.name))
        return listing(found)[0] if found else None

    def _plan(self, ask: Json) -> dict[str, object]:
        self._loads, self._batches = {}, []
        run, record = self._run, _record(ask)
        self.world_size = record["world_size"]
        alike = self.world_size == run.world_size
        own_file = family_of(run.rank if run.rank < self.world_size else 0) + ".json"
        self.own = json.loads(ask["files"][own_file])
        own_tensors = ask["families"].get(family_of(run.rank), {}) if alike else {}
        differences = self._compare(record, ask["families"], self.own["objects"] if alike else {}, own_tensors)
        if record["weights_differ"] and not alike:
            differences.append(
                f"each of its {self.world_size} ranks had other weights, and there are {run.world_size} now"
            )
        if differences:
            more = [f"and {len(differences) - _MOST_LISTED} more"] if len(differences) > _MOST_LISTED else []
            lines = [f"{ask['checkpoint']} does not fit this state:", *differences[:_MOST_LISTED], *more]
            raise IncompatibleCheckpointError("\n  ".join(lines))
        if run.rank == 0:
            _warn_of_changes(ask["files"].get(_CONFIG), hugging_face_files(self._parts).get(_CONFIG))
        for part in self._parts:
            part.prepare(self._loads[part.name])
        size = self._fill_batches(list(self._pieces(own_tensors)))
        gpu = gpu_of(piece.target for batch in self._batches for piece in batch)
        self._memory = Snapshots.of(run).for_loading(size, gpu)
        batches = [{"parts": [piece.request for piece in batch]} for batch in self._batches]
        return self._memory.describe() | {"batches": batches}

    def _compare(self, record: Json, families: Json, own_trees: Json, own_tensors: Json) -> list[str]:
        objects, names = record["objects"], [part.name for part in self._parts]
        differences = [f"{name} is stored, but is not in the state" for name in objects if name not in names]
        for part in self._parts:
            if part.name not in objects:
                differences.append(f"{part.name} is in the state, but is not stored")
                continue
            if part.kind != objects[part.name]["kind"]:
                differences.append(f"{part.name} is {part.kind} here, but {objects[part.name]['kind']} there")
                continue
            prefix = part.name + "/"
            own = {name.removeprefix(prefix): each for name, each in own_tensors.items() if name.startswith(prefix)}
            stored = {
                name: Stored(dtype, tuple(shape))
                for name, (dtype, shape) in (families.get(part.name, {}) | own).items()
            }
            load = self._loads[part.name] = Load(own_trees.get(part.name, objects[part.name]["state"]), stored)
            absent = [each["$tensor"] for each in _values.references(load.tree) if each["$tensor"] not in stored]
            load.differences += [f"{name} is in none of its files" for name in absent]
            if not absent:
                part.check(load)
            differences += [f"{part.name}: {difference}" for difference in load.differences]
        return differences

    def _pieces(self, own_tensors: Json) -> Iterator[_Piece]:
        """Goes in the order of the files, so that neighbours are read together."""
        for name, load in self._loads.items():
            for key, (dtype, shape) in load.stored.items():
                is_own = f"{name}/{key}" in own_tensors
                family, stored = (family_of(self._run.rank), f"{name}/{key}") if is_own else (name, key)
                whole = {"family": family, "name": stored, "dtype": dtype, "shape": shape}
                for target in load.targets.get(key, ()):
                    start = _tensors.region(target).offsets
                    for offsets, piece in _tensors.pieces(_tensors.local(target), WINDOW_BYTES, start):
                        if piece.nbytes:
                            place = {"offsets": offsets, "lengths": tuple(piece.shape), "bytes": piece.nbytes}
                            yield _Piece(whole | place, piece)

    def _fill_batches(self, pieces: list[_Piece]) -> int:
        """Returns the memory that the batches need."""
        used, end = WINDOW_BYTES, HEADER_BYTES
        for piece in pieces:
            if used + piece.target.nbytes > WINDOW_BYTES:
                self._batches.append([])
                used = 0
            piece.request["at"] = HEADER_BYTES + (len(self._batches) - 1) % 2 * WINDOW_BYTES + used
            self._batches[-1].append(piece)
            end = max(end, piece.request["at"] + piece.target.nbytes)
            used += piece.target.nbytes + -piece.target.nbytes % _ALIGNMENT
        return end

    def _take(self, ask: Json) -> dict[str, object]:
        batch, self.has_overwritten = self._batches[ask["batch"]], True
        _cuda.copy_now(
            [_cuda.Copy(target, self._memory.view(place["at"], target.dtype, target.shape)) for place, target in batch]
        )
        return {}


def _warn_of_changes(stored: str | None, live: str | None) -> None:
    """Another number of heads, or another activation, leaves every shape as it was."""
    before, now = json.loads(stored or "{}"), json.loads(live or "{}")
    for key in sorted((before.keys() & now.keys()) - {"transformers_version", "_name_or_path"}):
        if before[key] != now[key]:
            _log.warning("The model's config has %s=%r, and was saved with %r", key, now[key], before[key])


def _record(ask: Json) -> Json:
    try:
        record = json.loads(ask["files"][STATE_FILE])
        version = record["cairn_torch"]
    except (KeyError, TypeError, ValueError):
        raise IncompatibleCheckpointError(
            f"{ask['checkpoint']} was not saved by cairn.torch.State. Read it with run.resume(), or name another run"
        ) from None
    if version != FORMAT:
        raise UnsupportedFormatError(f"{ask['checkpoint']} has a state of format {version}. Upgrade Cairn")
    return record
