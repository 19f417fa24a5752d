"""Parses an upload in a child process, whose memory and CPU time the kernel limits.

A small file can make a parser take gigabytes or minutes. Pictures and text are decoded by the code that workers use, so
a file that passes here can be given to a model.

A request is one line of JSON on the child's stdin, and then the content. The reply is one line with a number.
"""

import contextlib
import io
import json
import logging
import os
import resource
import signal
import sys
import threading
from collections.abc import Iterator
from typing import IO, Literal
from weakref import WeakValueDictionary

from handrail.files import decode_text
from handrail.wire import MIB
from handrail_server.tenants.base.child_processes import ChildProcessPool

Kind = Literal["picture", "pdf", "text"]

MAX_CPU_SECONDS = 5.0
MAX_MEMORY_BYTES = 512 * MIB
"""The limit on the child's address space, of which the interpreter and its libraries take about 100 MiB."""

_processes = ChildProcessPool(__name__)
_slots = threading.BoundedSemaphore(4)
"""Bounds the memory that simultaneous uploads take together."""
_SLOTS_PER_TENANT = 2
_tenant_slots: WeakValueDictionary[int, threading.Semaphore] = WeakValueDictionary()
"""A tenant's further uploads wait here, so they neither fill `_slots` nor queue ahead of other tenants' uploads."""
_tenant_slots_lock = threading.Lock()


def measure(tenant_id: int, kind: Kind, content: IO[bytes], size: int) -> int:
    """The pixels, pages or characters in the first `size` bytes. 0 if they can't be parsed within the limits."""

    def request() -> Iterator[bytes]:
        yield json.dumps([kind, size, MAX_CPU_SECONDS, MAX_MEMORY_BYTES]).encode() + b"\n"
        content.seek(0)
        for start in range(0, size, MIB):
            if len(chunk := content.read(wanted := min(MIB, size - start))) < wanted:
                raise EOFError(f"The upload has fewer than {size} bytes.")  # The child would wait for them forever.
            yield chunk

    with _tenant_slots_lock:
        own_slots = _tenant_slots.setdefault(tenant_id, threading.Semaphore(_SLOTS_PER_TENANT))
    with own_slots, _slots:
        return int(_processes.ask(request()))


def _serve() -> None:
    """The child's main loop. It parses each file in a fork, which starts quickly and takes its memory with it."""
    # Only the child imports the parsers.
    from PIL import Image
    from pypdf import PdfReader

    from handrail.ai.pictures import check_picture

    def parse(kind: Kind, content: bytes) -> int:
        if kind == "picture":
            return check_picture(content)
        if kind == "text":
            return len(decode_text(content).text) or 1  # A byte order mark alone is text too.
        reader = PdfReader(io.BytesIO(content))
        return 0 if reader.is_encrypted else max(int(reader.root_object["/Pages"]["/Count"]), 0)  # type: ignore[index]

    # What these two load, every fork would otherwise load again.
    Image.init()
    decode_text(b"text")
    logging.disable()  # The parsers warn about each flaw of a user's file.
    logging.captureWarnings(True)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # If the node is killed meanwhile, exit quietly.
    while header := sys.stdin.buffer.readline():
        kind, size, seconds, memory = json.loads(header)
        content = sys.stdin.buffer.read(size)
        from_fork, to_parent = os.pipe()
        if os.fork() == 0:
            try:
                with contextlib.suppress(ValueError):  # The node may have a lower limit already.
                    resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
                signal.setitimer(signal.ITIMER_PROF, seconds)
                os.write(to_parent, b"%d" % min(parse(kind, content), sys.maxsize))
            finally:
                os._exit(0)  # Whatever a parser raises for a damaged file, the fork ends without an answer.
        del content
        os.close(to_parent)
        os.wait()
        with open(from_fork, "rb") as answer:
            print(int(answer.read() or 0), flush=True)


if __name__ == "__main__":
    _serve()
