"""Parses and applies W3C trace context, the `traceparent` header."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

_FORM = re.compile(r"(?!ff)([0-9a-f]{2})-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-[0-9a-f]{2}(-.*)?")


class TraceParent(NamedTuple):
    trace_id: str
    span_id: str

    @classmethod
    def parse(cls, header: str | None) -> "TraceParent | None":
        """Returns None for a malformed header. The standard says that a receiver must ignore one."""
        found = _FORM.fullmatch((header or "").strip())
        return cls(found[2], found[3]) if found and not (found[1] == "00" and found[4]) else None

    @property
    def header(self) -> str:
        return f"00-{self.trace_id}-{self.span_id}-01"


@contextmanager
def use_traceparent(traceparent: str) -> Iterator[None]:
    """Makes OpenTelemetry spans that start in the block children of `traceparent`, if the program uses that library."""
    if not traceparent or "opentelemetry.trace" not in sys.modules:
        yield
        return
    from opentelemetry import context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    token = context.attach(TraceContextTextMapPropagator().extract({"traceparent": traceparent}))
    try:
        yield
    finally:
        context.detach(token)
