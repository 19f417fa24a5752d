"""Finds the place in a run's history where an ask arose."""

from handrail.wire import SERVED_AGENT, OfferedTool
from handrail_server.runs import event_log
from handrail_server.runs.engine.core.events import CallRequested, LlmRequest, LlmResponse
from handrail_server.runs.model_requests import stored_prompt
from handrail_server.runs.models import Ask
from handrail_server.runs.queries import history


def event_sequence(ask: Ask) -> int:
    """The sequence number of the event that led to the ask. The search goes backwards, since an open ask is recent."""
    events = history.list_events(ask.run)
    if ask.tool_call_id:
        events = events.filter(type="tool_call", data__contains=f'"{ask.tool_call_id}"')
    else:
        events = events.filter(type="waiting_for_user", data__contains=f'"ask_id":{ask.id},')
    return events.values_list("sequence", flat=True).last() or 0


def is_callers_call(ask: Ask) -> bool:
    """Whether the program that called the agent executes the ask's call."""
    stored = history.list_events(ask.run).filter(sequence__lt=event_sequence(ask), type="llm_response").last()
    reply = stored and event_log.from_row(stored)
    return isinstance(reply, LlmResponse) and any(tool.name == ask.tool for tool in reply.caller_tools)


def offered_tool(ask: Ask) -> OfferedTool:
    """An approval's tool as the model was shown it. An edit is checked against this schema, not against today's."""
    name = ask.tool or ""
    earlier = history.list_events(ask.run).filter(sequence__lt=event_sequence(ask))
    if ask.run.model.startswith(SERVED_AGENT) and (stored := earlier.filter(type="llm_response").last()):
        reply = event_log.from_row(stored)
        for tool in reply.caller_tools if isinstance(reply, LlmResponse) else ():
            if tool.name == name:
                return OfferedTool(name, tool.description, tool.input_schema)
    row = earlier.filter(type__in=("llm_request", "call_requested")).last()
    request = row and event_log.from_row(row)
    digest = request.prompt if isinstance(request, LlmRequest | CallRequested) else None
    tools = stored_prompt(ask.tenant_id, digest).tools_by_name if digest else {}
    return tools.get(name) or OfferedTool(name, "", {})
