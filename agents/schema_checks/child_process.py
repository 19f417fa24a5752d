"""Checking a value against a schema in another process, which the kernel stops when the check's time is up.

The library can't be interrupted, and holds the interpreter's lock while it works, so a thread would not do.

A request is three lines: the seconds of processor time allowed, the schema, and the value. The reply is one line, an
`Outcome`. The process ends when its pipe closes.
"""

import contextlib
import json
import mmap
import os
import queue
import signal
import subprocess
import sys
import time
from functools import lru_cache
from typing import Literal

import msgspec

from handrail_server.agents.schema_checks.validator import CompiledSchema

_KEPT_IDLE = 4


class Outcome(msgspec.Struct, frozen=True):
    kind: Literal["checked", "broken_schema", "stopped"]
    seconds: float
    """Of processor time."""
    faults: str | None = None


def check(schema_json: str, value_json: str, seconds: float) -> Outcome:
    """Each thread that is checking has a process to itself, so no check waits for another."""
    process = _take_process()
    assert process.stdin
    assert process.stdout
    try:
        process.stdin.write(f"{seconds}\n{schema_json}\n{value_json}\n".encode())
        process.stdin.flush()
        reply = process.stdout.readline()
    except BrokenPipeError:
        reply = b""
    if not reply:
        _close(process)
        raise ChildProcessError(f"The process that checks schemas ended with status {process.returncode}.")
    try:
        _idle.put_nowait(process)
    except queue.Full:
        _close(process)
    return msgspec.json.decode(reply, type=Outcome)


_idle: "queue.LifoQueue[subprocess.Popen[bytes]]" = queue.LifoQueue(_KEPT_IDLE)


def _take_process() -> "subprocess.Popen[bytes]":
    with contextlib.suppress(queue.Empty):
        while (process := _idle.get_nowait()).poll() is not None:
            _close(process)
        return process
    loader_paths = {name: value for name, value in os.environ.items() if name.endswith("LD_LIBRARY_PATH")}
    # It needs none of the node's secrets. In a session of its own, it doesn't get the terminal's Ctrl-C.
    return subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**loader_paths, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        start_new_session=True,
    )


def _close(process: "subprocess.Popen[bytes]") -> None:
    with contextlib.suppress(BrokenPipeError), process:
        pass


def _supervise() -> None:
    """The checks run in a fork, which takes a millisecond to replace. A new interpreter would take a hundred."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # If the node is killed during a check, just end.
    while True:
        is_checking = mmap.mmap(-1, 1)
        if os.fork() == 0:
            _serve(is_checking)
            os._exit(0)
        _, status = os.wait()
        if is_checking[0]:  # Its timer stopped it, or it ran out of memory or stack.
            _reply(Outcome("stopped", 0))
        else:
            sys.exit(os.waitstatus_to_exitcode(status))


def _serve(is_checking: mmap.mmap) -> None:
    while (request := [sys.stdin.buffer.readline() for _ in range(3)])[-1]:
        seconds, schema_json, value_json = request
        is_checking[0], began = True, time.process_time()
        signal.setitimer(signal.ITIMER_PROF, max(float(seconds), 0.001))
        kind: Literal["checked", "broken_schema"] = "checked"
        try:
            faults = _compiled(schema_json).faults(json.loads(value_json))
        except ValueError as error:
            kind, faults = "broken_schema", str(error)
        signal.setitimer(signal.ITIMER_PROF, 0)
        is_checking[0] = False
        _reply(Outcome(kind, time.process_time() - began, faults))


@lru_cache(maxsize=8)
def _compiled(schema_json: bytes) -> CompiledSchema:
    return CompiledSchema(json.loads(schema_json))


def _reply(outcome: Outcome) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(outcome) + b"\n")
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    _supervise()
