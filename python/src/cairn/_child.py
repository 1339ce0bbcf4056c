"""The Java process behind a run or a store. `Server.java` has the other end, and describes the protocol."""

import io
import json
import logging
import os
import select
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Any, cast

from cairn._errors import JavaProcessError, from_java
from cairn._launch import archive_classes, command

# Slurm signals every process of a job, even a JVM that is too young to have its handlers.
_SHIELD = ["/bin/sh", "-c", 'trap "" HUP INT TERM USR1 USR2; exec "$@"', "cairn"]

# The JVM would take SIGUSR2, which is submitit's warning, for its own use.
_ENVIRONMENT = {"_JAVA_SR_SIGNUM": "39"} if sys.platform == "linux" else {}

# A JVM would allow itself a quarter of the memory, and a node may have eight. No tensor is ever on the heap.
_HEAP = "-Xmx1g"

# The process shows every second that it is at work. These are seconds without such a sign.
_WORRYING_SILENCE = 10
_FATAL_SILENCE = 120

# After its input has ended, the process gives itself 10 seconds.
_EXIT_SECONDS = 15

_log = logging.getLogger("cairn")

# What the process may ask during a call, and who answers each question.
Answers = Mapping[str, Callable[[Any], Mapping[str, object]]]


class Child:
    def __init__(self, grace: timedelta | None = None) -> None:
        if sys.platform == "win32":
            raise JavaProcessError("Cairn's Python client needs Linux or macOS. On Windows, run the script in WSL")
        self._grace = 90 if grace is None else grace.total_seconds()
        self._has_notice = False
        # In a checkout, the command may first build itself, for minutes.
        self._has_started = False
        self._owner = os.getpid()
        self._process = subprocess.Popen(
            [*_SHIELD, *command(_HEAP), "serve", str(self._owner)],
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
        self._lock = threading.RLock()
        _CHILDREN.add(self)

    @property
    def is_open(self) -> bool:
        """False after `close`, and in a forked process."""
        return not self._input.closed

    def call(self, call: str, answers: Answers | None = None, /, **arguments: object) -> Any:
        if os.getpid() != self._owner:
            raise RuntimeError("A run belongs to the process that opened it, and this is a fork of that")
        if self.is_called(but=1):
            raise RuntimeError("The run is in use, and this is a signal handler. See stop_on")
        with self._lock:
            if not self.is_open:
                raise RuntimeError("The run is closed")
            self._calls += 1
            self._send(json.dumps({"id": self._calls, "call": call, **arguments}))
            reply = self._converse(answers or {})
            if self._calls == 1:
                archive_classes()
        if "error" in reply:
            raise from_java(reply["error"], reply["message"])
        return reply["result"]

    def is_called(self, but: int = 0) -> bool:
        """Whether this thread is within a call. The stack tells, where a flag would outlast an untimely Ctrl-C."""
        callers = (frame for frame, _ in traceback.walk_stack(sys._getframe(1 + but)))
        return any(frame.f_code is Child.call.__code__ and frame.f_locals["self"] is self for frame in callers)

    def _converse(self, answers: Answers) -> Any:
        """An answer that fails is reported, so that the other ranks hear of it, and is raised at the end."""
        failure = None
        while "ask" in (reply := self._receive()):
            try:
                answer = answers[reply["ask"]](reply)
            except Exception as error:
                failure, answer = error, {"failed": f"{error!s:.4000}".encode(errors="replace").decode()}
            self._send(json.dumps({"id": self._calls, **answer}))
        if failure and "error" in reply:
            raise failure
        return reply

    def _send(self, request: str) -> None:
        # The first newline ends a request that Ctrl-C broke off. Each answer starts with one for the same reason.
        rest = memoryview(b"\n" + request.encode() + b"\n")
        try:
            while rest:
                self._await(self._input, select.POLLOUT)
                rest = rest[self._input.write(rest[: select.PIPE_BUF]) :]
        except BrokenPipeError:
            raise self._death() from None

    def _receive(self) -> Any:
        while True:
            reply = _parse(self._line())
            if reply.get("id") == self._calls:
                return reply
            if reply.get("error") not in (None, "BrokenOffException"):
                # It answers a call that Ctrl-C broke off, and Java tells of a failed save only once.
                self._unheard = from_java(reply["error"], reply["message"])

    def raise_unheard(self) -> None:
        error, self._unheard = self._unheard, None
        if error:
            raise error

    def _line(self) -> bytearray:
        while (end := self._unread.find(b"\n")) < 0:
            self._await(self._output, select.POLLIN)
            more = self._output.read(1 << 16)
            if not more:
                raise self._death()
            self._has_started = True
            self._unread += more
        line = self._unread[:end]
        del self._unread[: end + 1]
        return line

    def _await(self, pipe: io.FileIO, event: int) -> None:
        """Counts its own waits and not the clock's seconds, which go on while a whole job is suspended."""
        poll = select.poll()
        poll.register(pipe, event)
        silence = since_notice = 0
        while not poll.poll(1000):
            silence += 1
            since_notice += self._has_notice
            if silence == _WORRYING_SILENCE:
                state = "may have been stopped" if self._has_started else "is still starting"
                _log.warning("Waiting for Cairn's Java process %d, which %s", self._process.pid, state)
            if silence > 1:
                self._process.send_signal(signal.SIGCONT)
            if (self._has_started and silence >= _FATAL_SILENCE) or since_notice > max(self._grace, 3):
                self._process.kill()
                raise JavaProcessError(
                    f"Cairn's Java process gave no sign of life for {silence} s, and was killed."
                    " What was committed is safe"
                )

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
        self._has_notice = True
        if self.is_open:
            self._process.send_signal(signal.SIGUSR1)

    def close(self) -> None:
        self.let_go()
        if os.getpid() == self._owner:
            self._process.send_signal(signal.SIGCONT)
            try:
                self._process.wait(_EXIT_SECONDS)
            except subprocess.TimeoutExpired:
                self._process.kill()

    def kill(self) -> None:
        if os.getpid() == self._owner:
            self._process.kill()
        self.close()

    def let_go(self) -> None:
        self._input.close()
        self._output.close()
        _CHILDREN.discard(self)


def _parse(line: bytearray) -> Any:
    if line.startswith(b'{"id":'):
        # Ctrl-C may have cost it its end.
        with suppress(ValueError):
            return json.loads(line)
    elif line:
        # The JVM prints some of its own warnings to standard output.
        print(line.decode(errors="replace"), file=sys.stderr)
    return {}


# This also keeps the collector from closing the pipes before it has closed their run.
_CHILDREN: set[Child] = set()


def _after_fork() -> None:
    for child in list(_CHILDREN):
        child.let_go()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_after_fork)
