"""`handrail chat`."""

import secrets
from pathlib import Path
from typing import Annotated

import typer

from handrail.client.errors import Unavailable
from handrail_server.dashboard import environment
from handrail_server.dashboard.cli import output, remote
from handrail_server.dashboard.cli.commands.init import ADMIN_KEY_FILE
from handrail_server.tenants.base.errors import RequestError


def chat(
    agent: Annotated[str, typer.Argument(help="Its name.")],
    conversation: Annotated[str | None, typer.Option(metavar="KEY", help="Go on with this conversation.")] = None,
    url: Annotated[str | None, typer.Option(metavar="URL", help="By default HANDRAIL_URL, or this machine.")] = None,
    tenant: Annotated[str | None, typer.Option(metavar="SLUG", help="For an owner's key.")] = None,
) -> None:
    """Talk to an agent. The key is HANDRAIL_KEY, or the file admin.key. Ctrl-C cancels a run, and Ctrl-D leaves."""
    from handrail_server.dashboard.cli.commands.chat_terminal import Terminal

    key_file = Path(ADMIN_KEY_FILE)
    key = environment.variable("HANDRAIL_KEY") or (key_file.read_text(errors="replace") if key_file.is_file() else None)
    with remote.connect(url, key, tenant, retry_for=0) as probe:
        try:
            agent_id = probe.find_agent(agent)
        except Unavailable as error:
            raise RequestError(f"{error}. Is `handrail serve` running there? --url names another server.") from None
    conversation = conversation or f"chat-{secrets.token_hex(4)}"
    with remote.connect(url, key, tenant, retry_for=120) as client:
        try:
            went_well = Terminal(client, agent_id, conversation).converse()
        finally:
            output.note(f"Go on later with --conversation {conversation}")
    raise typer.Exit(0 if went_well else 1)
