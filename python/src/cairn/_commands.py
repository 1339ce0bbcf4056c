"""The Java process behind a `Store`, which runs the command's own code."""

import itertools
import logging
import os
import re
import threading
import weakref
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from cairn._arguments import Location
from cairn._child import Child
from cairn._errors import CairnError, JavaProcessError, from_java

_FLAG = re.compile(r"(?<![^\s'(\[])--([a-z]+(?:-[a-z]+)*)(?:=[A-Z|a-z]+)?(?![\w/=-])")

_log = logging.getLogger("cairn")


def located(location: Location) -> str:
    """Makes a plain path absolute, because the Java process does not follow a `chdir`. The rest is Java's to judge."""
    given = os.path.expanduser(location)
    return os.path.join(os.getcwd(), given) if re.match(r"[^\s~$:][^:]*$", given) else given


class Commands:
    def __init__(self, location: str, keywords: Collection[str]) -> None:
        self._location, self._keywords = location, keywords
        self._loans = itertools.count()
        self._lent: set[int] = set()
        self._returned: deque[int] = deque()
        self._child: Child | None = None
        self._starting = threading.Lock()

    def _started(self) -> Child:
        """A fork gets a process of its own, and so does the call after a death."""
        with self._starting:
            if self._child is None or not self._child.is_open:
                self._child = Child()
                weakref.finalize(self, self._child.close)
            return self._child

    def call(self, call: str, /, **arguments: object) -> Any:
        child, returned = self._started(), list(self._returned)
        try:
            return child.call(f"store.{call}", store=self._location, returned=returned, **arguments)
        except JavaProcessError:
            child.close()
            raise
        except (CairnError, ValueError) as error:
            error.args = (self._in_python(str(error)),)
            raise

    def _in_python(self, message: str) -> str:
        def keyword(flag: re.Match[str]) -> str:
            name = flag[1].replace("-", "_")
            return f"{name}=" if name in self._keywords else flag[0]

        return _FLAG.sub(keyword, message)

    def run(self, command: str, /, *arguments: str, before: object = None, **options: object) -> str:
        """Returns what a subcommand prints. `before` is an argument that comes before the store."""
        flags = []
        for name, given in options.items():
            for value in given if isinstance(given, list) else [given]:
                if value is not None and value is not False:
                    flags.append("--" + name.replace("_", "-") + ("" if value is True else f"={value}"))
        places = [self._location] if before is None else [before, self._location]
        try:
            reply = self.call("command", arguments=[command, *flags, "--", *places, *arguments])
        except KeyboardInterrupt:
            # Every command is safe to kill, but the same process may be holding a directory or a follower.
            if self._child and not self._lent:
                self._child.kill()
            raise
        for note in reply["notes"].splitlines():
            _log.info("%s", self._in_python(note))
        if "error" in reply:
            # These two print what has failed.
            details = "\n" + reply["result"].rstrip() if command in ("verify", "doctor") else ""
            raise from_java(reply["error"], self._in_python(reply["message"]) + details.rstrip())
        return str(reply["result"])

    @contextmanager
    def loan(self) -> Iterator[int]:
        """Names something that the Java process holds until the block ends."""
        self._lent.add(loan := next(self._loans))
        try:
            yield loan
        finally:
            # The collector may end a generator in the middle of another call. The next call then gives this back.
            self._lent.discard(loan)
            self._returned.append(loan)
            if self._child and self._child.is_open and not self._child.is_called():
                with suppress(JavaProcessError):
                    returned = [self._returned.popleft() for _ in range(len(self._returned))]
                    self._child.call("store.give_back", returned=returned)

    def close(self) -> None:
        if self._child:
            self._child.close()
