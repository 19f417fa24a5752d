"""Turning commits into figures, log lines and spans."""

import logging
from collections.abc import Sequence

from django.conf import settings

from handrail_server.integrations.telemetry import metrics
from handrail_server.runs.engine import events as e
from handrail_server.runs.writer.news import News, Observer

logger = logging.getLogger("handrail.runs")

_LINES: dict[type[e.Event], str] = {
    e.RunStarted: "started",
    e.WaitingForUser: "waits for a person",
    e.LimitReached: "waits for a limit to be raised",
    e.Retry: "will try its model again",
    e.TaskLost: "lost a call",
    e.RunCompleted: "completed",
    e.RunFailed: "failed",
    e.RunCancelled: "was cancelled",
}


class Recorder(Observer):
    def __init__(self) -> None:
        self._exporter = None
        if settings.TELEMETRY.exports_spans:
            from handrail_server.integrations.telemetry.exporter import Exporter  # Slow to load.

            self._exporter = Exporter()
            self._exporter.start()

    def committed(self, news: Sequence[News], now_ms: int, seconds: float) -> None:
        metrics.COMMIT_SECONDS.observe(seconds)
        metrics.EVENTS.inc(len(news))
        if self._exporter:
            self._exporter.take(news, now_ms)
        if logger.isEnabledFor(logging.INFO):
            for each in news:
                _log(each)

    def close(self) -> None:
        """Call it once the writer has stopped."""
        if self._exporter:
            self._exporter.close()


def _log(news: News) -> None:
    """With nothing that a user, a model or a tool has written."""
    if (line := _LINES.get(type(news.event))) and (run := news.state.run):
        ids = {"root_run_id": run.origin.root_run_id, "trace_id": run.origin.trace_id} if run.id == news.run_id else {}
        reason = f" ({news.event.reason})" if isinstance(news.event, e.RunFailed) else ""
        facts = {"tenant": news.config.slug, "run_id": news.run_id, "agent_id": news.state.agent_id, **ids}
        logger.info("Run %s %s%s", news.run_id, line, reason, extra=facts)
