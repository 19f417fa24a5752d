"""Support for commands that reach a server through REST. They need no data folder, and create none."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from handrail_server.dashboard import environment

if TYPE_CHECKING:
    from handrail import Client

ADMIN_KEY_FILE = "admin.key"

Url = Annotated[
    str | None, typer.Option("--url", metavar="URL", help="Act on this server, with the API key in HANDRAIL_KEY.")
]
Server = Annotated[
    str | None, typer.Option(metavar="URL", help="The server. Defaults to HANDRAIL_URL, or else this machine.")
]
Tenant = Annotated[str | None, typer.Option(metavar="SLUG", help="The tenant, if the key is an owner's.")]


def find_key() -> str | None:
    key_file = Path(ADMIN_KEY_FILE)
    return environment.variable("HANDRAIL_KEY") or (
        key_file.read_text(errors="replace") if key_file.is_file() else None
    )


def connect(url: str | None, key: str | None = None, tenant: str | None = None, retry_for: float = 3) -> "Client":
    from handrail import Client

    try:
        return Client(url, key, tenant=tenant, timeout=120, retry_for=retry_for)
    except ValueError as error:
        # The SDK's advice to pass an argument doesn't apply to a command.
        raise ImproperlyConfigured(str(error).replace(", or pass key=", "")) from None


def start_without_data() -> None:
    """Configure only the limits, which are all that reading an agent file needs from the settings."""
    if not settings.configured:
        settings.configure(LIMITS=environment.limits())
