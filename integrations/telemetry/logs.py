"""Formats the server's log lines as text or as JSON. Both formats hide API keys and the tokens of hooks and links."""

import json
import logging
import re
from datetime import UTC, datetime

_ID_FIELDS = ("tenant", "run_id", "root_run_id", "agent_id", "trace_id")
_TOKENS = re.compile(r"(\bh[rk]_|[?&]token=|[?&]code=|/(?:welcome|join|reset)/)[\w%.~-]{16,}")


def _without_tokens(text: str) -> str:
    return _TOKENS.sub(r"\1[hidden]", text)


class TextLines(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)s %(name)s: %(message)s")

    def format(self, record: logging.LogRecord) -> str:
        return _without_tokens(super().format(record))


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _without_tokens(record.getMessage()),
            **{name: value for name in _ID_FIELDS if (value := getattr(record, name, None)) is not None},
        }
        if record.exc_info:
            line["exception"] = _without_tokens(self.formatException(record.exc_info))
        return json.dumps(line)
