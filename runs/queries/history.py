"""A run's events and a conversation's messages, in the form that the API and the pages show."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from django.db.models import QuerySet

from handrail_server.policies.sources import from_stored, named
from handrail_server.runs import event_log
from handrail_server.runs.engine.core.ids import span_id, step_span
from handrail_server.runs.engine.limits.usage_limits import serialize_limits
from handrail_server.runs.engine.model.transcript import SUMMARY_SLOT
from handrail_server.runs.model_requests import is_prompt_cached, stored_prompt
from handrail_server.runs.models import Event, Run
from handrail_server.runs.queries.access import RunHead
from handrail_server.tenants.base.clock import to_datetime
from handrail_server.tenants.base.money import usd_text

_EVENTS_PER_RUN = 100_000_000
"""An event's public id is its run's id times this number, plus its sequence number."""
_FROM_WORKERS = ("llm_response", "compacted", "tool_duplicate")
WITH_CALLS = ("llm_response", "call_requested")
"""The events whose message holds the tool calls that a run makes."""
_FROM_PEOPLE = ("ask_closed", "cancel_requested", "limit_raised")


@dataclass(frozen=True)
class SerializedEvent:
    id: int
    sequence: int
    event_type: str
    source: str
    payload: dict[str, Any]
    inserted_at: datetime


class EventRow(NamedTuple):
    """The columns of an `Event` that are needed to show it. It costs a tenth as much to make."""

    sequence: int
    type: str
    data: str
    message: str | None
    inserted_at: datetime


def list_events(run: Run | RunHead, after: int = 0) -> QuerySet[Event]:
    return Event.objects.filter(run_id=run.id, sequence__gt=after).order_by("sequence")


def serialize_events(run: Run | RunHead, rows: Iterable[Event | EventRow]) -> list[SerializedEvent]:
    """Adds to each event what is stored elsewhere: its message, a call's arguments, or the tools that were offered.

    `needs_no_query` says whether this can be called on the event loop.
    """
    events = [(row, event_log.data_with_defaults(row.type, row.data)) for row in rows]
    arguments = _arguments_in(row for row, _ in events if row.type in WITH_CALLS)
    calls = [data for row, data in events if row.type == "tool_call"]
    if turns := [call["turn"] for call in calls if call["tool_call_id"] not in arguments]:
        replies = list_messages(run.conversation_id).filter(turn__range=(min(turns), max(turns)), slot=0)
        arguments |= _arguments_in(replies)
    return [
        SerializedEvent(
            run.id * _EVENTS_PER_RUN + row.sequence,
            row.sequence,
            row.type,
            _source(row.type, data),
            _payload(run, row, data, arguments),
            row.inserted_at,
        )
        for row, data in events
    ]


def needs_no_query(run: Run | RunHead, rows: Sequence[EventRow]) -> bool:
    """Whether `serialize_events` finds all that it needs in these rows and in memory."""
    has_reply = False
    for row in rows:
        has_reply |= row.type in WITH_CALLS
        if row.type == "tool_call" and not has_reply:
            return False
        if row.type == "llm_request" and not is_prompt_cached(run.tenant_id, msgspec.json.decode(row.data)["prompt"]):
            return False
    return True


def list_messages(conversation_id: int) -> QuerySet[Event]:
    """The events that hold the transcript, in the order in which a model reads it, without compaction summaries."""
    messages = Event.objects.filter(conversation_id=conversation_id, turn__isnull=False, slot__lt=SUMMARY_SLOT)
    return messages.order_by("turn", "slot")


def serialize_message(row: Event | EventRow) -> dict[str, Any]:
    """The event's message, without the fields that are only for the model's provider."""
    assert row.message is not None
    message = msgspec.json.decode(row.message)
    return {key: value for key, value in message.items() if key not in ("provider_part", "provider_model")}


def _text_and_files(row: Event | EventRow) -> dict[str, Any]:
    return {key: value for key, value in serialize_message(row).items() if key != "role"}


def _arguments_in(replies: Iterable[Event | EventRow]) -> dict[str, Any]:
    """By call id, the arguments of the tool calls that the model made in these replies."""
    return {call["id"]: call["arguments"] for row in replies for call in serialize_message(row).get("tool_calls", ())}


def _source(event_type: str, data: dict[str, Any]) -> str:
    if event_type in _FROM_PEOPLE and data["by"]:
        return "user"
    return "worker" if event_type in _FROM_WORKERS else "system"


def _model_fields(own_model: str, data: dict[str, Any]) -> dict[str, Any]:
    """Which model a call went to. If that was a fallback, also why."""
    fallback = data["fallback"]
    return {"model": fallback["model"], "fallback_reason": fallback["reason"]} if fallback else {"model": own_model}


def _charge_fields(run: Run | RunHead, row: Event | EventRow, data: dict[str, Any]) -> dict[str, Any]:
    """The payload that all events which charge for a model call share."""
    provider, _, model_id = data.get("by", "").partition(":")
    cost = 0 if data.get("late") else data["cost"]
    internal = ("cost", "cache_savings", "by", "by_model", "fallback", "caller_tools", "all_calls_shown", "unreadable")
    return {
        **{key: value for key, value in data.items() if key not in internal},
        "usage": {"input_tokens": 0, "output_tokens": 0, **data["usage"]},
        "cost_usd": None if cost is None else usd_text(cost),
        **_model_fields(run.model, data),
        **({"provider": provider, "model_id": model_id} if provider else {}),
        "trace_id": run.trace_id,
        "span_id": span_id(run.trace_id, run.id, step_span(data["step"]) if "step" in data else row.sequence),
    }


def _payload(
    run: Run | RunHead, row: Event | EventRow, data: dict[str, Any], arguments: dict[str, Any]
) -> dict[str, Any]:
    match row.type:
        case "run_started":
            fields = {"agent_version": run.agent_version, "model": run.model, "parent_run_id": run.parent_run_id}
            return _text_and_files(row) | fields
        case "run_queued":
            return {"run_id": run.id}
        case "message_received":
            return _text_and_files(row) | {"sender": data["sender"]}
        case "llm_request":
            tools = list(stored_prompt(run.tenant_id, data["prompt"]).tools_by_name)
            return {
                "step": data["step"],
                **_model_fields(data["model"], data),
                "message_count": data["message_count"],
                "tools": tools,
                "max_tokens": data["reserved"]["max_tokens"],
            }
        case "llm_response":
            message = serialize_message(row)
            return {
                "content": message["content"],
                "tool_calls": message.get("tool_calls", []),
                **_charge_fields(run, row, data),
            }
        case "call_requested":
            return {"tool_calls": serialize_message(row)["tool_calls"]}
        case "compacted":
            return {"summary": serialize_message(row)["content"], **_charge_fields(run, row, data)}
        case "attempt_charged":
            return _charge_fields(run, row, data)
        case "compaction_requested":
            sizes = {"bytes": data["plan"]["frees"], "max_tokens": data["reserved"]["max_tokens"]}
            return _model_fields(run.model, data) | sizes
        case "model_failed":
            failed = data["failed"]
            return {
                "model": failed["model"],
                "cause": failed["cause"],
                "attempt": data["attempt"],
                "error": data["error"],
            }
        case "results_stubbed":
            return {"count": data["count"], "bytes": data["frees"]}
        case "request_withdrawn":
            return {"reason": data["reason"], "overflow": data["overflow"] is not None}
        case "limit_reached":
            fields = {key: data[key] for key in ("ask_id", "limited_run_id", "error")}
            return fields | {"proposed": serialize_limits(data["proposed"])}
        case "waiting_for_user" if not data["to_confirm"]:
            data = {key: value for key, value in data.items() if key != "to_confirm"}
        case "user_budget_reserved":
            return {"cost_usd": usd_text(int(data["shares"][0]["amount"]))}
        case "waiting_for_raise":
            return {}
        case "results_reported":
            return {"tool_call_ids": data["tool_call_ids"]}
        case "reply_cut":
            return {"continuation": len(data["pieces"])}
        case "subagent_ended":
            return {key: value for key, value in data.items() if key not in ("calls", "sources")}
        case "sources_added":
            return {"sources": msgspec.to_builtins(list(named(from_stored(data["sources"]))))}
        case "agent_created":
            return {"agent": {key: value for key, value in data["agent"].items() if key != "sources"}}
        case "limit_raised":
            return {"limits": serialize_limits(data["limits"]), "by": data["by"]}
        case "run_forked":
            return {key: data[key] for key in ("from_run_id", "step", "message_count")}
        case "caller_declared":
            return {"tools": data["tools"]}
        case "history_given":
            return {}
        case "message_copied":
            return serialize_message(row)
        case "tool_call":
            call_id = data["tool_call_id"]
            return {"tool_call_id": call_id, "name": data["name"], "arguments": arguments[call_id]}
        case "tool_result":
            message = serialize_message(row)
            del message["role"]
            return {"is_error": False, **message}
    return {**data, "until": to_datetime(data["until"])} if data.get("until") else data
