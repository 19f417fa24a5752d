"""Sending spans by OTLP, from a thread of their own. Whatever the collector does, no run waits for it."""

import logging
import os
import time
from collections import deque
from collections.abc import Sequence
from importlib.metadata import version

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from handrail_server.integrations.telemetry.spans import WATCHED, Span, SpanBuilder
from handrail_server.runs import bulk
from handrail_server.runs.background import BackgroundThread
from handrail_server.runs.writer.observers import ObservedEvent

logger = logging.getLogger(__name__)

_MOST_EVENTS = 20_000
_MOST_SPANS = 20_000
_AT_ONCE = 512
_PAUSE_SECONDS = 0.5
_CLOSING_SECONDS = 3
_QUIET_SECONDS = 60


class SpanExporter(BackgroundThread):
    def __init__(self) -> None:
        super().__init__("span exporter", self._export)
        self._otlp = OTLPSpanExporter()
        self._scope = InstrumentationScope("handrail", version("handrail"))
        is_named = os.environ.get("OTEL_SERVICE_NAME") or "service.name=" in os.environ.get(
            "OTEL_RESOURCE_ATTRIBUTES", ""
        )
        self._resource = Resource.create({} if is_named else {"service.name": "handrail"})
        self._spans = SpanBuilder()
        self._news: deque[tuple[ObservedEvent, int]] = deque(maxlen=_MOST_EVENTS)
        self._unsent: deque[Span] = deque(maxlen=_MOST_SPANS)
        self._is_busy = False
        self._warn_at = 0.0

    def take(self, observed: Sequence[ObservedEvent], now_ms: int) -> None:
        self._news.extend((each, now_ms) for each in observed if isinstance(each.event, WATCHED))

    def close(self) -> None:
        deadline = time.monotonic() + _CLOSING_SECONDS
        self.wake()
        while (self._news or self._is_busy or self._unsent) and time.monotonic() < deadline:
            time.sleep(0.01)
        self.stop(0)

    def _export(self) -> float:
        self._is_busy = True
        while self._news:
            if span := self._spans.ended_by(*self._news.popleft()):
                self._unsent.append(span)
        bulk.release_connection()
        batch = [self._readable(self._unsent.popleft()) for _ in range(min(len(self._unsent), _AT_ONCE))]
        # The exporter has tried again by itself, for as long as its timeout allows.
        if batch and self._otlp.export(batch) is SpanExportResult.FAILURE and time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _QUIET_SECONDS
            logger.warning("The OTLP collector did not take %s spans, which are dropped", len(batch))
        self._is_busy = False
        return 0 if self._unsent else _PAUSE_SECONDS

    def _readable(self, span: Span) -> ReadableSpan:
        def context(id: str) -> SpanContext:
            return SpanContext(int(span.trace_id, 16), int(id, 16), False, TraceFlags(TraceFlags.SAMPLED))

        error = span.attributes.get("error.type")
        return ReadableSpan(
            span.name,
            context(span.id),
            context(span.parent_id) if span.parent_id else None,
            self._resource,
            span.attributes,
            kind=SpanKind.CLIENT if span.is_client else SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR, error) if error else Status(),
            start_time=span.began_ms * 1_000_000,
            end_time=span.ended_ms * 1_000_000,
            instrumentation_scope=self._scope,
        )
