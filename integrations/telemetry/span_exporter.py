"""Sends spans to an OTLP collector from a background thread, so that a slow collector never delays a run."""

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

_MAX_QUEUED_EVENTS = 20_000
_MAX_QUEUED_SPANS = 20_000
_BATCH_SIZE = 512
_PAUSE_SECONDS = 0.5
_CLOSING_SECONDS = 3
_SECONDS_BETWEEN_WARNINGS = 60


class SpanExporter(BackgroundThread):
    """Its queues are bounded. If the collector falls behind, the oldest events and spans are dropped."""

    def __init__(self) -> None:
        super().__init__("span exporter", self._export)
        self._otlp = OTLPSpanExporter()
        self._scope = InstrumentationScope("handrail", version("handrail"))
        attributes = os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
        is_named = os.environ.get("OTEL_SERVICE_NAME") or "service.name=" in attributes
        self._resource = Resource.create({} if is_named else {"service.name": "handrail"})
        self._builder = SpanBuilder()
        self._events: deque[tuple[ObservedEvent, int]] = deque(maxlen=_MAX_QUEUED_EVENTS)
        self._unsent: deque[Span] = deque(maxlen=_MAX_QUEUED_SPANS)
        self._is_busy = False
        self._warn_at = 0.0

    def take(self, observed: Sequence[ObservedEvent], now_ms: int) -> None:
        """Queues committed events. The writer's thread calls this, so it does no other work."""
        self._events.extend((each, now_ms) for each in observed if isinstance(each.event, WATCHED))

    def close(self) -> None:
        """Waits a few seconds for the remaining spans to be sent, and stops the thread."""
        deadline = time.monotonic() + _CLOSING_SECONDS
        self.wake()
        while (self._events or self._is_busy or self._unsent) and time.monotonic() < deadline:
            time.sleep(0.01)
        self.stop(0)

    def _export(self) -> float:
        self._is_busy = True
        while self._events:
            if span := self._builder.ended_by(*self._events.popleft()):
                self._unsent.append(span)
        bulk.release_connection()
        batch = [self._to_readable_span(self._unsent.popleft()) for _ in range(min(len(self._unsent), _BATCH_SIZE))]
        # There is no retry here, because OTLPSpanExporter has already retried until its timeout.
        if batch and self._otlp.export(batch) is SpanExportResult.FAILURE and time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _SECONDS_BETWEEN_WARNINGS
            logger.warning("The OTLP collector did not take %s spans, which are dropped", len(batch))
        self._is_busy = False
        return 0 if self._unsent else _PAUSE_SECONDS

    def _to_readable_span(self, span: Span) -> ReadableSpan:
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
