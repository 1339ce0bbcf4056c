"""Changes to a trainer's objects that last for one block."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

_ABSENT = object()


class _Wrapper:
    def __init__(self, owner: object, name: str, wrapper: Callable[..., Any]) -> None:
        self._place, self._original, self._wrapper = (owner, name), getattr(owner, name), wrapper

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._wrapper(self._original, *arguments, **named)

    def __reduce__(self) -> tuple[Any, ...]:
        """A loader's spawned worker may be sent the whole trainer. It gets the plain method."""
        return getattr, self._place


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    earlier = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if earlier is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, earlier)


def wrapped(owner: object, name: str, wrapper: Callable[..., Any]) -> AbstractContextManager[None]:
    """`wrapper` is called in the method's place, with the method before its arguments."""
    return replaced(owner, name, _Wrapper(owner, name, wrapper))


def skip(*arguments: object, **named: object) -> None:
    """Stands in for a method that is not to run."""
