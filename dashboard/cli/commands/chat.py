"""`handrail chat`. The conversation itself is in `chat_terminal`."""

import secrets
from pathlib import Path
from typing import Annotated

import typer

from handrail.client.errors import Unavailable
from handrail_server.dashboard.cli import output, remote
from handrail_server.tenants.base.errors import RequestError


def chat(
    agent: Annotated[str, typer.Argument(help="The agent's name.")],
    conversation: Annotated[str | None, typer.Option(metavar="KEY", help="Continue this conversation.")] = None,
    file: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH", exists=True, dir_okay=False, help="Attach it to the first message. Can be repeated."
        ),
    ] = None,
    user: Annotated[str | None, typer.Option(metavar="ID", help="Talk as this end user.")] = None,
    url: remote.Server = None,
    tenant: remote.Tenant = None,
) -> None:
    """Talk to an agent in the terminal.

    The API key is read from HANDRAIL_KEY, or else from the file admin.key. Ctrl-C cancels a run, and Ctrl-D exits.
    Type /attach PATH to add a file to your next message, /detach to remove it, and /save for the files a run returned.
    """
    from handrail_server.dashboard.cli.commands.chat_files import ChatFiles
    from handrail_server.dashboard.cli.commands.chat_terminal import Terminal

    key = remote.find_key()
    with remote.connect(url, key, tenant, retry_for=0) as probe:
        try:
            agent_id = probe.find_agent(agent)
        except Unavailable as error:
            raise RequestError(f"{error}. Is `handrail serve` running there? --url names another server.") from None
    conversation = conversation or f"chat-{secrets.token_hex(4)}"
    with remote.connect(url, key, tenant, retry_for=120) as client:
        files = ChatFiles(client, file or ())
        try:
            succeeded = Terminal(client, agent_id, conversation, files, user).converse()
        finally:
            output.note(f"Go on later with --conversation {conversation}")
    raise typer.Exit(0 if succeeded else 1)
