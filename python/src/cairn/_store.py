"""A store, seen from beside its jobs."""

import inspect
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal, SupportsFloat

from cairn._arguments import Location, check_mode, number, seconds, text, together
from cairn._checkpoint import Checkpoint, Restored, id_of, listing, numbers, restored, time_of
from cairn._commands import Commands, located

Mode = Literal["min", "max"]

# A checkpoint, its id, a step, an "@alias", "latest", or "best" with `metric` and `mode`.
Which = Checkpoint | str | int


@dataclass(frozen=True)
class RunSummary:
    """How a run stands. The `best` fields are for a ranking, and `best_id` is None if that state is not kept."""

    name: str
    count: int
    size: int
    live: bool
    step: int | None
    metrics: dict[str, float]
    labels: dict[str, str]
    best: float | None
    best_step: int | None
    best_id: str | None


class Store:
    """Reads and tends a store, and takes no run over. It has what the `cairn` command has.

    It needs no `with`: its Java process ends with this object or with the script. Threads may share it.

    Wherever a method takes a checkpoint, give a `Checkpoint`, an id, a step, an `"@alias"`, `"latest"`, or `"best"`
    with `metric` and `mode`. In a store with several runs, `run` says where to look.

    Args:
        location: A path, a URI or a configuration file.
    """

    def __init__(self, location: Location) -> None:
        self.location = located(location)
        self._commands = Commands(self.location, _KEYWORDS)

    def checkpoints(self, run: str | None = None, *, labels: Mapping[str, object] | None = None) -> list[Checkpoint]:
        """Lists the checkpoints of the store or of one run, oldest first, or only those with these labels."""
        wanted = {name: str(value) for name, value in (labels or {}).items()}
        found = listing(self._commands.call("list", name=run, must_exist=True))
        return [each for each in found if each.labels.items() >= wanted.items()]

    def runs(self, *, metric: str | None = None, mode: Mode | None = None) -> list[RunSummary]:
        """Lists the runs by name, or ranks them by the best that a metric has ever been."""
        together(metric=metric, mode=mode)
        return [
            RunSummary(
                name=each["run"],
                count=each["count"],
                size=each["bytes"],
                live=each["live"],
                step=each["last_step"],
                metrics=numbers(each["last_metrics"]),
                labels=each["labels"],
                best=float(each["best"]) if "best" in each else None,
                best_step=each.get("best_step"),
                best_id=each.get("best_id"),
            )
            for each in self._json("runs", metric=metric, mode=mode)
        ]

    def history(self, run: str) -> list[Checkpoint]:
        """Lists every commit that a run has made. Those that were deleted have no files."""
        return listing(self._commands.call("list", name=run, history=True, must_exist=True))

    def measurements(self, run: str) -> list[tuple[int, dict[str, float]]]:
        """Gives the step and the metrics of each commit, and of all that the run has recorded between them."""
        points = (point for commit in self._json("history", run=run) for point in (*commit["measured"], commit))
        return [(point["step"], numbers(point["metrics"])) for point in points if point["metrics"]]

    def plot(self, file: Location, *, run: Iterable[str] = (), metric: Iterable[str] = ()) -> None:
        """Draws curves into an SVG file. Give one run and metric, or several, or leave them out for all."""
        self._commands.run("history", plot=located(file), run=_several(run), metric=_several(metric))

    def show(
        self, checkpoint: Which, *, run: str | None = None, metric: str | None = None, mode: Mode | None = None
    ) -> dict[str, Any]:
        """Describes a checkpoint with its aliases and tensors, as `cairn show --json` does."""
        return dict(self._json("show", id_of(checkpoint), **_choice(run, metric, mode)))

    @contextmanager
    def restore(
        self,
        checkpoint: Which = "latest",
        *,
        run: str | None = None,
        metric: str | None = None,
        mode: Mode | None = None,
    ) -> Iterator[Restored]:
        """Gives one checkpoint's verified files until the block ends, with no fallback."""
        _choice(run, metric, mode)
        with self._commands.loan() as loan:
            choice = {"checkpoint": id_of(checkpoint), "name": run, "metric": metric, "mode": mode}
            yield restored(self._commands.call("restore", loan=loan, **choice))

    def follow(
        self, run: str, *, metric: str | None = None, mode: Mode | None = None, until_idle: timedelta | None = None
    ) -> Iterator[Checkpoint]:
        """Gives the run's checkpoints from the oldest on, and waits for new ones. Diverged ones are passed over.

        Retention spares the one that was given last, until the loop asks for the next.

        Args:
            metric: With `mode`, give only the best one, and then each that beats it.
            until_idle: End once no job has had the run open for this long. Otherwise it waits for ever.
        """
        _choice(run, metric, mode)
        return self._follow({"name": run, "metric": metric, "mode": mode, **seconds(until_idle=until_idle)})

    def _follow(self, request: Mapping[str, object]) -> Iterator[Checkpoint]:
        with self._commands.loan() as loan:
            while (reply := self._commands.call("follow", loan=loan, **request)) is not None:
                yield from listing(reply)

    def get(
        self,
        checkpoint: Which,
        directory: Location,
        *,
        include: Iterable[str] = (),
        run: str | None = None,
        metric: str | None = None,
        mode: Mode | None = None,
    ) -> None:
        """Copies a checkpoint's files, or those that match a glob, into a directory. It overwrites nothing."""
        choice = _choice(run, metric, mode)
        self._commands.run("get", id_of(checkpoint), located(directory), include=_several(include), **choice)

    def put(
        self,
        directory: Location,
        *,
        id: str | None = None,
        step: int | None = None,
        metrics: Mapping[str, SupportsFloat] | None = None,
        labels: Mapping[str, object] | None = None,
    ) -> str:
        """Stores a directory outside any run, and returns its id."""
        described = {"metric": _pairs("metric", _numbers(metrics or {})), "label": _pairs("label", labels or {})}
        return self._commands.run("put", before=located(directory), id=id, step=step, **described).strip()

    def add_metric(self, checkpoint: Which, name: str, value: SupportsFloat, *, run: str | None = None) -> None:
        """Adds a metric that was measured after the save. It never changes again."""
        self._commands.run("add-metric", id_of(checkpoint), *_pairs("metric", _numbers({name: value})), run=run)

    def pin(
        self, checkpoint: Which, *, run: str | None = None, metric: str | None = None, mode: Mode | None = None
    ) -> None:
        """Protects a checkpoint from every retention policy, and from `delete`."""
        self._commands.run("pin", id_of(checkpoint), **_choice(run, metric, mode))

    def unpin(self, checkpoint: Which, *, run: str | None = None) -> None:
        self._commands.run("unpin", _exact(checkpoint), run=run)

    def alias(
        self,
        name: str,
        checkpoint: Which,
        *,
        run: str | None = None,
        metric: str | None = None,
        mode: Mode | None = None,
    ) -> str:
        """Has `"@name"` stand for a checkpoint from this instant, protects that as a pin does, and returns its id."""
        return self._commands.run("alias", name, id_of(checkpoint), **_choice(run, metric, mode)).strip()

    def unalias(self, name: str) -> None:
        self._commands.run("alias", name, remove=True)

    def aliases(self) -> dict[str, str]:
        """Gives each alias with its checkpoint's id."""
        return {each["alias"]: each["storage_id"] for each in self._json("alias")}

    def alias_history(self, name: str) -> list[tuple[datetime, str | None]]:
        """Gives the time of each move, and the checkpoint's id, or None where the alias was removed."""
        return [(time_of(each["moved_at"]), each["storage_id"]) for each in self._json("alias", name)]

    def delete(self, checkpoint: Which, *, run: str | None = None, force: bool = False) -> bool:
        """Returns whether there was such a checkpoint. With `force`, its pin and its aliases go too."""
        return bool(self._commands.run("rm", _exact(checkpoint), run=run, force=force))

    def delete_run(self, run: str, *, force: bool = False) -> None:
        """Deletes a run with its history. Without `force` it refuses one that is live, or has a pin or an alias."""
        self._commands.call("list", name=run, must_exist=True)
        self._commands.run("rm", run=run, all=True, force=force)

    def copy(
        self,
        checkpoint: Which | None = None,
        *,
        to: "Store | Location",
        id: str | None = None,
        run: str | None = None,
        metric: str | None = None,
        mode: Mode | None = None,
    ) -> list[str]:
        """Copies one checkpoint, or else all of `run` or of the store with its history and aliases. Returns the ids."""
        chosen = [] if checkpoint is None else [id_of(checkpoint)]
        target = to.location if isinstance(to, Store) else located(to)
        everything = not chosen and run is None
        return self._commands.run(
            "cp", *chosen, target, id=id, all=everything, **_choice(run, metric, mode)
        ).splitlines()

    def export(
        self,
        checkpoint: Which,
        directory: Location,
        *,
        only: Iterable[str] = (),
        dtype: object = None,
        max_shard: int | str | None = None,
        family: str | None = None,
        prefix: str | None = None,
        optimizer: bool = False,
        run: str | None = None,
        metric: str | None = None,
        mode: Mode | None = None,
    ) -> None:
        """Writes the model as whole tensors, with the files that its loader needs. `dtype` may be PyTorch's."""
        self._commands.run(
            "export",
            id_of(checkpoint),
            located(directory),
            only=_several(only),
            dtype=None if dtype is None else str(dtype).removeprefix("torch."),
            max_shard=max_shard,
            family=family,
            prefix=prefix,
            optimizer=optimizer,
            **_choice(run, metric, mode),
        )

    def diff(self, checkpoint: Which, other: Which, *, run: str | None = None) -> dict[str, Any]:
        """Tells what differs between two checkpoints, as `cairn diff --json` does."""
        return dict(self._json("diff", id_of(checkpoint), id_of(other), run=run))

    def average(
        self,
        checkpoints: Iterable[Which],
        *,
        id: str | None = None,
        allow_differences: bool = False,
        run: str | None = None,
    ) -> str:
        """Stores the mean of the models, and returns its id."""
        ids = [id_of(each) for each in _several(checkpoints)]
        return self._commands.run("average", *ids, id=id, allow_differences=allow_differences, run=run).strip()

    def slim(
        self,
        checkpoint: Which,
        *,
        drop: Iterable[str],
        id: str | None = None,
        replace: bool = False,
        run: str | None = None,
        metric: str | None = None,
        mode: Mode | None = None,
    ) -> str:
        """Stores a copy without the files or families that match a glob, and returns its id."""
        choice = _choice(run, metric, mode)
        return self._commands.run(
            "slim", _exact(checkpoint), drop=_several(drop), id=id, replace=replace, **choice
        ).strip()

    def rollback(self, checkpoint: Checkpoint | str, *, run: str | None = None) -> str:
        """Makes a copy the latest of its run, whose job then stops, or the first of the new `run`. Returns its id."""
        return self._commands.run("rollback", id_of(checkpoint), run=run).strip()

    def verify(self, checkpoint: Which | None = None, *, run: str | None = None) -> None:
        """Reads every byte of one checkpoint or of all, and raises `CorruptCheckpointError` with what is damaged."""
        self._commands.run("verify", *([] if checkpoint is None else [id_of(checkpoint)]), run=run)

    def gc(
        self,
        *,
        keep_last: int | None = None,
        keep_best: int | None = None,
        metric: str | None = None,
        mode: Mode | None = None,
        keep_every: int | None = None,
        slim: bool = False,
        run: str | None = None,
        include_named: bool = False,
        verify: bool = False,
        grace: timedelta | None = None,
        dry_run: bool = False,
    ) -> str:
        """Applies a policy to each run and removes debris. Returns what stays and what goes, and why, as a table."""
        return self._commands.run(
            "gc",
            keep_last=keep_last,
            keep_best=keep_best,
            keep_every=keep_every,
            slim=slim,
            include_named=include_named,
            verify=verify,
            grace=[f"{round(each)}s" for each in seconds(grace=grace).values()],
            dry_run=dry_run,
            **_choice(run, metric, mode),
        )

    def import_determined(self, source: Location) -> list[str]:
        """Copies in Determined's checkpoints, and returns the ids of those that were not here yet."""
        return self._commands.run("import", before=located(source)).splitlines()

    def doctor(self) -> str:
        """Tries the store, and returns a report. It raises if a guarantee does not hold there."""
        return self._commands.run("doctor")

    def _json(self, command: str, *arguments: str, **options: object) -> Any:
        return json.loads(self._commands.run(command, *arguments, json=True, **options))

    def close(self) -> None:
        """Ends the Java process now. A later call starts another."""
        self._commands.close()

    def __enter__(self) -> "Store":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[type["Store"], tuple[str]]:
        return Store, (self.location,)

    def __repr__(self) -> str:
        # A URI's settings may hold a credential.
        return f"cairn.Store({re.sub(r'(?<=://)[^/]*:[^/]*@|[?].*', '', self.location)!r})"


_KEYWORDS = frozenset(
    name for _, method in inspect.getmembers(Store, inspect.isfunction) for name in inspect.signature(method).parameters
)


def list_checkpoints(store: Location, run: str | None = None) -> list[Checkpoint]:
    """Lists the checkpoints of a store or of one run, oldest first. A run that has not started has none."""
    with Store(store) as opened:
        return listing(opened._commands.call("list", name=run))


@contextmanager
def restore(
    store: Location,
    checkpoint: Which = "latest",
    *,
    run: str | None = None,
    metric: str | None = None,
    mode: Mode | None = None,
) -> Iterator[Restored]:
    """Does what `Store.restore` does, for a script that needs nothing else of the store."""
    with Store(store) as opened, opened.restore(checkpoint, run=run, metric=metric, mode=mode) as found:
        yield found


def _exact(checkpoint: Which) -> str:
    """What deletes takes a bare number for an id."""
    return id_of(checkpoint) if isinstance(checkpoint, Checkpoint | str) else f"step{id_of(checkpoint)}"


def _choice(run: str | None, metric: str | None, mode: str | None) -> dict[str, Any]:
    together(metric=metric, mode=mode)
    check_mode(mode)
    return {"run": run, "metric": metric, "mode": mode}


def _several(values: Iterable[Any]) -> list[Any]:
    return [values] if isinstance(values, str | os.PathLike) else list(values)


def _numbers(metrics: Mapping[str, SupportsFloat]) -> dict[str, float]:
    return {name: number(name, value) for name, value in metrics.items()}


def _pairs(what: str, values: Mapping[str, object]) -> list[str]:
    for name in values:
        if "=" in (known := text(what, name)) or known != known.strip():
            raise ValueError(f"Here a {what}'s name can have no '=', and no space at either end: {name!r:.300}")
    return [f"{name}={value}" for name, value in values.items()]
