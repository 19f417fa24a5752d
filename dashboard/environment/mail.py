"""The variables that name the mail server."""

from email.utils import parseaddr
from urllib.parse import unquote, urlsplit

from django.core.exceptions import ImproperlyConfigured

from handrail.parcels import MailServer
from handrail_server.dashboard.environment import variable

_PORTS = {"smtp": 587, "smtps": 465}


def mail_server() -> MailServer | None:
    url, sender = variable("HANDRAIL_SMTP_URL"), variable("HANDRAIL_MAIL_FROM")
    if not (url or sender):
        return None
    try:
        parts = urlsplit(url)
        host, port = parts.hostname, parts.port or _PORTS.get(parts.scheme)
        if parts.scheme not in _PORTS or not host or not port or parts.path.strip("/") or parts.query or parts.fragment:
            raise ValueError
    except ValueError:
        raise ImproperlyConfigured(
            "HANDRAIL_SMTP_URL must look like smtp://USER:PASSWORD@HOST:587, or smtps:// for TLS from the start. "
            "Percent-encode signs in the password."
        ) from None
    if "@" not in parseaddr(sender)[1] or not sender.isprintable():
        raise ImproperlyConfigured("HANDRAIL_MAIL_FROM must look like Handrail <agents@example.com>")
    user, password = (unquote(part) if part else None for part in (parts.username, parts.password))
    return MailServer(host, port, parts.scheme == "smtps", user, password, sender)
