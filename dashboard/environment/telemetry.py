"""The variables for metrics, spans and logs."""

from dataclasses import dataclass, field
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from handrail_server.dashboard.environment import variable

_FORMATTERS = {"text": "TextLines", "json": "JsonLines"}


@dataclass(frozen=True)
class Telemetry:
    metrics_token: str = field(repr=False)
    exports_spans: bool


def telemetry() -> Telemetry:
    """The OTLP exporter reads the rest of OpenTelemetry's variables itself."""
    endpoint = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or variable("OTEL_EXPORTER_OTLP_ENDPOINT")
    is_off = variable("OTEL_SDK_DISABLED").lower() == "true" or variable("OTEL_TRACES_EXPORTER") == "none"
    protocol = variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or variable("OTEL_EXPORTER_OTLP_PROTOCOL")
    if endpoint and not is_off and (protocol not in ("", "http/protobuf") or not endpoint.startswith("http")):
        raise ImproperlyConfigured(
            "Spans leave as http/protobuf alone. Set OTEL_EXPORTER_OTLP_PROTOCOL to that, "
            "and OTEL_EXPORTER_OTLP_ENDPOINT to something like http://collector:4318"
        )
    return Telemetry(variable("HANDRAIL_METRICS_TOKEN"), bool(endpoint) and not is_off)


def logging() -> dict[str, Any]:
    style = _one_of("HANDRAIL_LOG_FORMAT", "text", *_FORMATTERS)
    level = _one_of("HANDRAIL_LOG_LEVEL", "info" if style == "json" else "warning", "info", "warning", "error").upper()
    libraries = "WARNING" if level == "INFO" else level  # Their chatter quotes URLs and headers.
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"lines": {"()": f"handrail_server.integrations.telemetry.logs.{_FORMATTERS[style]}"}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "lines"}},
        "root": {"handlers": ["stderr"], "level": libraries},
        "loggers": {
            "handrail.runs": {"level": level},
            "django": {"handlers": [], "level": libraries},
            "django.request": {"level": "ERROR"},
            "channels_redis": {"level": "CRITICAL"},  # A traceback each second while Redis is down. The relay warns.
            "opentelemetry": {"level": "CRITICAL"},  # It would log each try at a collector that is down.
        },
    }


def _one_of(name: str, default: str, *known: str) -> str:
    if (value := variable(name).lower() or default) not in known:
        raise ImproperlyConfigured(f"{name} must be one of {', '.join(known)}, not {value!r}")
    return value
