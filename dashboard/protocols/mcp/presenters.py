"""An agent's tools, and the outcome of a call, in MCP's shapes. The texts are written for the client's model."""

import base64
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from django.conf import settings
from django.urls import reverse

from handrail.wire import MIB, FileRef, OfferedTool, Tool
from handrail_server.agents.config.cache import cached_per_config, current_config
from handrail_server.agents.config.file_support import PICTURES
from handrail_server.agents.config.snapshot import Config
from handrail_server.runs.files import storage as file_storage
from handrail_server.runs.models import File
from handrail_server.runs.queries.direct_calls import CallOutcome, list_tools
from handrail_server.tenants.roles import Actor

STATUS_TOOL = "handrail_call_status"
INSTRUCTIONS = (
    "These tools are under a policy. A call may be denied, or may be pending because a person must approve it. "
    f"Get the result of a pending call with {STATUS_TOOL}."
)
INLINE_BYTES = 8 * MIB
"""How much of its files one result carries."""

_STATUS_TOOL = {
    "name": STATUS_TOOL,
    "description": (
        "Get the result of a tool call that was pending. It waits a few seconds, and says so if the call is still "
        "pending. A person may take hours to decide, so tell your user instead of asking many times in a row."
    ),
    "inputSchema": {
        "type": "object",
        "properties": {"call_id": {"type": "string", "description": "From the reply that said pending."}},
        "required": ["call_id"],
    },
    "annotations": {"readOnlyHint": True, "idempotentHint": True},
}
_WAITS = {
    "approval": "It has not run, and waits for a person to approve it",
    "lost_call": "It was lost and may have run, so a person must decide what happens next",
    "limit": "It has not run, and waits for an admin to raise a limit",
    "pause": "It has not run, and waits for the end of a pause",
    "worker": "It has not run, and waits for a worker that serves the tool",
    "tool": "The tool is working on it",
    None: "Its result is ready",
}


def tools_of(actor: Actor) -> list[dict[str, Any]]:
    assert actor.agent_id
    return _tools(current_config(actor.tenant.id), actor.agent_id)


@cached_per_config
def _tools(config: Config, agent_id: int) -> list[dict[str, Any]]:
    own = (tool for tool in list_tools(config, agent_id) if tool.name != STATUS_TOOL)
    return [*(_tool(tool, config.tool(tool.name) or Tool(tool.name)) for tool in own), _STATUS_TOOL]


def _tool(offered: OfferedTool, tool: Tool) -> dict[str, Any]:
    # A client rejects the whole list if one schema lacks its type, or has a boolean as the schema of a property.
    schema: dict[str, Any] = offered.parameters | {"type": "object"}
    if properties := schema.get("properties"):
        schema["properties"] = {
            name: {} if each is True else {"not": {}} if each is False else each for name, each in properties.items()
        }
    hints = {"readOnlyHint": not tool.side_effect, "idempotentHint": tool.idempotent or not tool.side_effect}
    return {"name": offered.name, "description": offered.description, "inputSchema": schema, "annotations": hints}


def tool_error(cause: str) -> dict[str, Any]:
    return {"content": [_text(f"Error: {cause}")], "isError": True}


def pending(actor: Actor, id: str, outcome: CallOutcome) -> dict[str, Any]:
    """It is no error, because clients answer those by letting the model try something else."""
    facts = _facts(actor, id, outcome, "pending") | {"waiting_for": outcome.waiting_for}
    text = (
        f"The call is pending. {_WAITS[outcome.waiting_for]}. Staff can see it at {facts['url']}\n"
        f'To get its result, call {STATUS_TOOL} with the call_id "{id}". Don\'t try another way to the same end.'
    )
    return {
        "content": [_text(text)],
        "structuredContent": facts | {"message": text},  # Some clients show their model only this.
        "isError": False,
        "_meta": {"handrail/call": facts},
    }


def call_result(actor: Actor, id: str, outcome: CallOutcome, *, is_old: bool) -> dict[str, Any]:
    """`is_old` says that the request repeats a call which had already ended."""
    if (result := outcome.result) is None:
        return pending(actor, id, outcome)
    run, content = outcome.run, [_text(result.content), *_files(actor.tenant.id, result.files)]
    if run.error and result.is_error:
        content.append(_text("[Staff cancelled the call.]" if run.state == "cancelled" else f"[{run.error}]"))
    if is_old:
        note = (
            f"[This is the result of an equal call from {run.inserted_at:%Y-%m-%d %H:%M:%S} UTC, which had not been "
            "fetched. Nothing ran again. The next equal call will be a new one.]"
        )
        content.append(_text(note))
    status = "denied" if outcome.is_denied else "failed" if result.is_error else "succeeded"
    return {
        "content": content,
        "isError": result.is_error,
        "_meta": {"handrail/call": _facts(actor, id, outcome, status)},
    }


def _facts(actor: Actor, id: str, outcome: CallOutcome, status: str) -> dict[str, Any]:
    page, object_id = ("ask", outcome.ask_id) if outcome.ask_id else ("run", outcome.run.id)
    return {
        "status": status,
        "call_id": id,
        "run_id": outcome.run.id,
        "ask_id": outcome.ask_id,
        "url": settings.OWN_URL + reverse(page, args=[actor.tenant.slug, object_id]),
        "edited_arguments": outcome.edited_arguments,
    }


def _files(tenant_id: int, files: Sequence[FileRef]) -> Iterator[dict[str, Any]]:
    stored, room = file_storage.readable(tenant_id).in_bulk([file.id for file in files]), INLINE_BYTES
    for file in files:
        about = f"File {file.id}: {file.name}, {file.media_type}, {file.size} bytes"
        if file.size > room or file.id not in stored:
            yield _text(f"[{about}. It is too large to include. Staff can download it, and tools can take its id.]")
        else:
            room -= file.size
            yield _text(f"[{about}]")
            yield _file(stored[file.id])


def _file(file: File) -> dict[str, Any]:
    data = b"".join(file_storage.read(file))
    resource = {"uri": f"handrail://files/{file.id}", "mimeType": file.media_type}
    if file.media_type.startswith("text/") or file.media_type == "application/json":
        with contextlib.suppress(UnicodeDecodeError):
            return {"type": "resource", "resource": resource | {"text": data.decode()}}
    encoded = base64.b64encode(data).decode()
    if file.media_type in PICTURES:
        return {"type": "image", "data": encoded, "mimeType": file.media_type}
    return {"type": "resource", "resource": resource | {"blob": encoded}}


def _text(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}
