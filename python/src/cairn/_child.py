"""The Java process behind a run. `Serve.java` has the other end, and describes the protocol."""

import io
import json
import os
import signal
import subprocess
import sys
import threading
import weakref
from typing import Any, cast

from cairn._errors import JavaProcessError, from_java
from cairn._launch import command

# Slurm signals every process of a job, even a JVM that is too young to have its handlers.
_SHIELD = ["/bin/sh", "-c", 'trap "" HUP INT TERM USR1 USR2; exec "$@"', "cairn"]

# The JVM would take SIGUSR2, which is submitit's warning, for its own use.
_ENVIRONMENT = {"_JAVA_SR_SIGNUM": "39"} if sys.platform == "linux" else {}


class Child:
    def __init__(self) -> None:
        self._owner = os.getpid()
        self._process = subprocess.Popen(
            [*_SHIELD, *command(), "serve", "--parent", str(self._owner)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env={**_ENVIRONMENT, **os.environ},
            # Out of reach of Ctrl-C, and of whatever else is sent to the script's process group.
            start_new_session=True,
        )
        # Buffered files have locks, which a fork could inherit while they are held.
        self._input = cast(io.FileIO, self._process.stdin)
        self._output = cast(io.FileIO, self._process.stdout)
        self._unread = bytearray()
        self._calls = 0
        self._unheard: Exception | None = None
        self._lock = threading.Lock()
        _CHILDREN.add(self)

    @property
    def is_open(self) -> bool:
        """False after `close`, and in a forked process."""
        return not self._input.closed

    def call(self, call: str, /, **arguments: object) -> Any:
        if os.getpid() != self._owner:
            raise RuntimeError("A run belongs to the process that opened it, and this is a fork of that")
        if not self._lock.acquire(blocking=False):
            raise RuntimeError("The run is in use by another thread, or this is a signal handler. See stop_on")
        try:
            if not self.is_open:
                raise RuntimeError("The run is closed")
            self._calls += 1
            self._send(json.dumps({"id": self._calls, "call": call, **arguments}))
            reply = self._receive()
        finally:
            self._lock.release()
        if "error" in reply:
            raise from_java(reply["error"], reply["message"])
        return reply["result"]

    def _send(self, request: str) -> None:
        rest = memoryview(request.encode() + b"\n")
        try:
            while rest:
                rest = rest[self._input.write(rest) :]
        except BrokenPipeError:
            raise self._death() from None

    def _receive(self) -> Any:
        while True:
            line = self._line()
            if not line.startswith(b'{"id":'):
                # The JVM prints some of its own warnings to standard output.
                print(line.decode(errors="replace"), file=sys.stderr)
            elif (reply := json.loads(line))["id"] == self._calls:
                return reply
            elif "error" in reply:
                # It answers a call that Ctrl-C broke off, and Java tells of a failed save only once.
                self._unheard = from_java(reply["error"], reply["message"])

    def raise_unheard(self) -> None:
        error, self._unheard = self._unheard, None
        if error:
            raise error

    def _line(self) -> bytearray:
        while (end := self._unread.find(b"\n")) < 0:
            more = self._output.read(1 << 16)
            if not more:
                raise self._death()
            self._unread += more
        line = self._unread[:end]
        del self._unread[: end + 1]
        return line

    def _death(self) -> JavaProcessError:
        status = self._process.wait()
        end = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        if status == -signal.SIGKILL:
            advice = "The machine or the job may be out of memory"
        else:
            advice = "Its messages are on standard error" + (". It needs Java 17 or later" if self._calls == 1 else "")
        return JavaProcessError(f"Cairn's Java process {end}. {advice}. What was committed is safe")

    def give_notice(self) -> None:
        """Tells of a preemption, even while a call is under way."""
        if self.is_open:
            self._process.send_signal(signal.SIGUSR1)

    def close(self) -> None:
        self.let_go()
        if os.getpid() == self._owner:
            self._process.wait()

    def let_go(self) -> None:
        self._input.close()
        self._output.close()


_CHILDREN: weakref.WeakSet[Child] = weakref.WeakSet()


def _after_fork() -> None:
    for child in _CHILDREN:
        child.let_go()


os.register_at_fork(after_in_child=_after_fork)
