"""`handrail pause`, `handrail resume` and `handrail pauses`, for someone on call."""

from typing import Annotated

import typer

from handrail import Pause
from handrail_server.dashboard.cli import output, remote
from handrail_server.tenants.base.errors import RequestError

Agent = Annotated[str | None, typer.Option(metavar="NAME", help="One agent, with the runs below its runs.")]
Tool = Annotated[str | None, typer.Option(metavar="NAME", help="One tool, for every agent.")]
Everything = Annotated[bool, typer.Option("--all", help="The whole tenant.")]
Reason = Annotated[str | None, typer.Option(metavar="TEXT", help="Why. Other people see it.")]


def pause(
    agent: Agent = None,
    tool: Tool = None,
    everything: Everything = False,
    reason: Reason = None,
    url: remote.Server = None,
    tenant: remote.Tenant = None,
) -> None:
    """Hold the calls of an agent, a tool or the whole tenant.

    The API key is read from HANDRAIL_KEY, or else from the file admin.key.
    """
    subject = _subject(agent, tool, everything)
    with remote.connect(url, remote.find_key(), tenant) as client:
        client.pause(agent=agent, tool=tool, everything=everything, reason=reason)
    output.note(f"Paused {subject}. Calls that are already out will finish.")


def resume(
    agent: Agent = None,
    tool: Tool = None,
    everything: Everything = False,
    reason: Reason = None,
    url: remote.Server = None,
    tenant: remote.Tenant = None,
) -> None:
    """Lift your pause of an agent, a tool or the whole tenant. An admin lifts everyone's."""
    subject = _subject(agent, tool, everything)
    with remote.connect(url, remote.find_key(), tenant) as client:
        if left := client.resume(agent=agent, tool=tool, everything=everything, reason=reason):
            people = ", ".join(each.paused_by for each in left)
            raise RequestError(f"Your pause is lifted, but {subject} is still paused by {people}.")
        output.note(f"No pause of {subject} is left.")
        if others := client.list_pauses():
            output.warn(f"Still paused: {', '.join(dict.fromkeys(map(_describe, others)))}.")


def pauses(as_json: output.AsJson = False, url: remote.Server = None, tenant: remote.Tenant = None) -> None:
    """List what is paused, by whom and why."""
    columns = ("scope", "name", "paused_by", "inserted_at", "reason")
    with remote.connect(url, remote.find_key(), tenant) as client:
        rows = [{column: getattr(each, column) for column in columns} for each in client.list_pauses()]
    output.table(rows, as_json, "Nothing is paused.")


def _subject(agent: str | None, tool: str | None, everything: bool) -> str:
    if (agent is not None) + (tool is not None) + everything != 1:
        raise RequestError("Give exactly one of --agent, --tool and --all.")
    return "the whole tenant" if everything else f"the agent {agent}" if tool is None else f"the tool {tool}"


def _describe(pause: Pause) -> str:
    return f"the {pause.scope} {pause.name}" if pause.name else "the whole tenant"
