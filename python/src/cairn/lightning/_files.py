"""Has Lightning's own code write and read a checkpoint, in a directory that is each rank's own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from cairn._checkpoint import Restored
from cairn._errors import IncompatibleCheckpointError
from cairn._trainers.held import HeldFiles
from cairn._trainers.hooks import replaced, wrapped
from cairn.lightning._callbacks import FILE


@contextmanager
def _own_path(strategy: Any, path: Path) -> Iterator[None]:
    """A sharding strategy would give every rank the chief's path."""

    def broadcast(original: Callable[..., Any], value: object, *more: Any, **named: Any) -> Any:
        return value if isinstance(value, str) and value == str(path) else original(value, *more, **named)

    with wrapped(strategy, "broadcast", broadcast):
        yield


def write(trainer: Any, files: HeldFiles, amend: Callable[[dict[str, Any]], None]) -> None:
    strategy, path = trainer.strategy, files.directory / FILE

    def save(original: Callable[..., None], checkpoint: dict[str, Any], *more: Any, **named: Any) -> None:
        amend(checkpoint)
        original(checkpoint, *more, **named)

    held = SimpleNamespace(save_checkpoint=lambda checkpoint, path, **_: files.torch_save(checkpoint, Path(path)))
    # A plugin of the user's may write another format, or encrypt.
    is_plain = type(strategy.checkpoint_io).__name__ in ("TorchCheckpointIO", "AsyncCheckpointIO")
    plugin = replaced(strategy, "_checkpoint_io", held) if is_plain else nullcontext()
    with _own_path(strategy, path), wrapped(strategy, "save_checkpoint", save), plugin:
        trainer.save_checkpoint(str(path), weights_only=False)


def path_in(found: Restored) -> Path:
    """A checkpoint that `cairn put` has stored may have any name."""
    paths = [found.path / FILE] if (found.path / FILE).exists() else list(found.path.glob("*.ckpt"))
    if len(paths) != 1:
        raise IncompatibleCheckpointError(f"{found.id} is no checkpoint of Lightning. Give this job another run's name")
    return paths[0]


def read(trainer: Any, load: Callable[..., None], path: Path, weights_only: bool | None) -> None:
    """The hyperparameters may hold any object, and a job must be able to read what it has written."""
    connector = trainer._checkpoint_connector
    knows_option = "weights_only" in type(connector).resume_start.__code__.co_varnames
    with _own_path(trainer.strategy, path):
        load(str(path), **({"weights_only": bool(weights_only)} if knows_option else {}))
