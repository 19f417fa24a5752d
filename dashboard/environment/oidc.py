"""The variables that name the OpenID Connect provider."""

from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from handrail_server.dashboard.environment import variable
from handrail_server.integrations.oidc.provider import Provider

_NEEDED = ("HANDRAIL_OIDC_ISSUER", "HANDRAIL_OIDC_CLIENT_ID", "HANDRAIL_OIDC_CLIENT_SECRET")
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def provider() -> Provider | None:
    issuer, client_id, secret = given = [variable(name) for name in _NEEDED]
    is_the_only_way = _is_on("HANDRAIL_OIDC_ONLY")
    if not (any(given) or is_the_only_way):
        return None
    if missing := [name for name, value in zip(_NEEDED, given, strict=True) if not value]:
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
    name = variable("HANDRAIL_OIDC_NAME") or Provider.name
    return Provider(issuer, client_id, secret, name, _is_on("HANDRAIL_OIDC_TRUST_EMAIL"), is_the_only_way)


def _is_on(name: str) -> bool:
    if (text := variable(name).lower()) not in ("", "true", "false"):
        raise ImproperlyConfigured(f"{name} must be true or false")
    return text == "true"
