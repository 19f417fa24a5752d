"""Reads the environment variables for outside services: e-mail, OpenID Connect, metrics, tracing and logs."""

from dataclasses import dataclass, field
from email.utils import parseaddr
from typing import Any
from urllib.parse import unquote, urlsplit

from django.core.exceptions import ImproperlyConfigured

from handrail.notification_payloads import MailServer
from handrail_server.dashboard.environment import variable
from handrail_server.integrations.oidc.provider import OidcProvider

_SMTP_PORTS = {"smtp": 587, "smtps": 465}
_OIDC_VARIABLES = ("HANDRAIL_OIDC_ISSUER", "HANDRAIL_OIDC_CLIENT_ID", "HANDRAIL_OIDC_CLIENT_SECRET")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_LOG_FORMATTERS = {"text": "TextLines", "json": "JsonLines"}


@dataclass(frozen=True)
class TelemetrySettings:
    metrics_token: str = field(repr=False)
    exports_spans: bool


def mail_server() -> MailServer | None:
    url, sender = variable("HANDRAIL_SMTP_URL"), variable("HANDRAIL_MAIL_FROM")
    if not (url or sender):
        return None
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port or _SMTP_PORTS.get(parts.scheme)
        if (
            parts.scheme not in _SMTP_PORTS
            or not host
            or not port
            or parts.path.strip("/")
            or parts.query
            or parts.fragment
        ):
            raise ValueError
    except ValueError:
        raise ImproperlyConfigured(
            "HANDRAIL_SMTP_URL must look like smtp://USER:PASSWORD@HOST:587, or smtps:// for TLS from the start. "
            "Percent-encode special characters in the password."
        ) from None
    if "@" not in parseaddr(sender)[1] or not sender.isprintable():
        raise ImproperlyConfigured("HANDRAIL_MAIL_FROM must look like Handrail <agents@example.com>")
    user, password = (unquote(part) if part else None for part in (parts.username, parts.password))
    return MailServer(host, port, parts.scheme == "smtps", user, password, sender)


def oidc_provider() -> OidcProvider | None:
    issuer, client_id, secret = given = [variable(name) for name in _OIDC_VARIABLES]
    is_required = _is_on("HANDRAIL_OIDC_ONLY")
    if not (any(given) or is_required):
        return None
    if missing := [name for name, value in zip(_OIDC_VARIABLES, given, strict=True) if not value]:
        raise ImproperlyConfigured(f"Signing in through OpenID Connect also needs {' and '.join(missing)}")
    try:
        parts = urlsplit(issuer)
        if not parts.hostname or (
            parts.scheme != "https" and (parts.scheme != "http" or parts.hostname not in _LOOPBACK)
        ):
            raise ValueError
    except ValueError:
        raise ImproperlyConfigured(
            "HANDRAIL_OIDC_ISSUER must be an https URL, such as https://id.example.com"
        ) from None
    name = variable("HANDRAIL_OIDC_NAME") or OidcProvider.name
    return OidcProvider(issuer, client_id, secret, name, _is_on("HANDRAIL_OIDC_TRUST_EMAIL"), is_required)


def telemetry() -> TelemetrySettings:
    """Only decides whether spans are exported. The OTLP exporter reads the other OTEL_* variables itself."""
    endpoint = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or variable("OTEL_EXPORTER_OTLP_ENDPOINT")
    is_off = variable("OTEL_SDK_DISABLED").lower() == "true" or variable("OTEL_TRACES_EXPORTER") == "none"
    protocol = variable("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or variable("OTEL_EXPORTER_OTLP_PROTOCOL")
    if endpoint and not is_off and (protocol not in ("", "http/protobuf") or not endpoint.startswith("http")):
        raise ImproperlyConfigured(
            "Spans are exported only as http/protobuf. Set OTEL_EXPORTER_OTLP_PROTOCOL to that, "
            "and OTEL_EXPORTER_OTLP_ENDPOINT to something like http://collector:4318"
        )
    return TelemetrySettings(variable("HANDRAIL_METRICS_TOKEN"), bool(endpoint) and not is_off)


def logging_config() -> dict[str, Any]:
    style = _one_of("HANDRAIL_LOG_FORMAT", "text", *_LOG_FORMATTERS)
    level = _one_of("HANDRAIL_LOG_LEVEL", "info" if style == "json" else "warning", "info", "warning", "error").upper()
    # At INFO, libraries log URLs and headers, which can hold secrets.
    library_level = "WARNING" if level == "INFO" else level
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {"lines": {"()": f"handrail_server.integrations.telemetry.logs.{_LOG_FORMATTERS[style]}"}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "lines"}},
        "root": {"handlers": ["stderr"], "level": library_level},
        "loggers": {
            "handrail.runs": {"level": level},
            "django": {"handlers": [], "level": library_level},
            "django.request": {"level": "ERROR"},
            # These two would log every failed attempt while Redis or the collector is down.
            "channels_redis": {"level": "CRITICAL"},
            "opentelemetry": {"level": "CRITICAL"},
        },
    }


def _is_on(name: str) -> bool:
    if (text := variable(name).lower()) not in ("", "true", "false"):
        raise ImproperlyConfigured(f"{name} must be true or false")
    return text == "true"


def _one_of(name: str, default: str, *known: str) -> str:
    if (value := variable(name).lower() or default) not in known:
        raise ImproperlyConfigured(f"{name} must be one of {', '.join(known)}, not {value!r}")
    return value
