"""The frames that carry tasks. A model task has only the new messages when its worker has the rest.

JOINED: What a task tells the hosted worker about an MCP server. The secret is unsealed for each task.

JOINED: What a task tells the hosted worker about a web tool's call. A search's secret is unsealed for that one task.

JOINED: The task that takes a notification to the hosted worker.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from django.conf import settings

from handrail.notification_payloads import DELIVER
from handrail.tracing import TraceParent
from handrail.wire import (
    MESSAGE_CACHE,
    Endpoint,
    Failure,
    McpEndpoint,
    SearchEndpoint,
    ToolTask,
    Usage,
    UserMessage,
    frame,
)
from handrail_server.agents.config.snapshot import McpServerConfig
from handrail_server.agents.tools.web_tools import SEARCH
from handrail_server.integrations.notifications.payloads import build_payload
from handrail_server.runs.engine.core.effects import ModelWork, ToolWork
from handrail_server.runs.engine.core.ids import RUN_SPAN, span_id, step_span
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.model_requests import (
    TurnRange,
    build_request,
    model_identity,
    stored_messages,
    stored_prompt,
    uncompacted_range,
)
from handrail_server.runs.tasks import probes
from handrail_server.runs.tasks.queue import DeliveryWork, LimitsWork, ListingWork
from handrail_server.tenants.base.encryption import UndecryptableSecret, decrypt
from handrail_server.workers.gateway.registry import CachedHistory, HeldTask

logger = logging.getLogger(__name__)

_RUNS_CACHED = 4096


@dataclass(slots=True)
class _ModelCall:
    work: ModelWork
    conversation_id: int
    prompt: Prompt
    identity: str
    base: CachedHistory | None
    """What its worker has of the history."""
    span: TurnRange | None
    messages: list[str] | None = None
    """Those of the span."""


def frames_for(tasks: Sequence[HeldTask]) -> Iterator[tuple[HeldTask, str | Failure]]:
    """Each task with its frame, or with the reason why it can't be sent."""
    calls = {held: _plan(held, held.task.work) for held in tasks if isinstance(held.task.work, ModelWork)}
    spanned = [(call, call.span) for call in calls.values() if call.span]
    for (call, _), messages in zip(spanned, stored_messages([span for _, span in spanned]), strict=True):
        call.messages = messages
    for held in tasks:
        work = held.task.work
        try:
            if isinstance(work, ModelWork):
                text = frame("llm_task", _model_task(held, calls[held]))
            elif isinstance(work, ToolWork):
                target = _mcp_fields(held) or _web_fields(held)
                text = frame("tool_task", _tool_task(held, work) | target)
            elif isinstance(work, ListingWork):
                text = frame("tool_task", _listing_task(held, work))
            elif isinstance(work, DeliveryWork):
                if isinstance(task := _delivery_task(held, work), Failure):
                    yield held, task
                    continue
                text = frame("tool_task", task)
            elif isinstance(work, LimitsWork):
                text = frame("llm_task", _probe(held) | {"purpose": "limits"})
            else:
                text = frame("llm_task", _probe(held))
        except UndecryptableSecret as error:
            logger.error("Task %s can't be sent. %s", held.task.id, error)
            yield held, Failure(error.message, "transport", usage=Usage())  # Tried again, perhaps on another node.
            continue
        limit = held.worker.join.max_frame
        if len(text) * 4 > limit and (size := len(text.encode())) > limit:
            held.worker.cached.pop(held.task.run_id or 0, None)
            yield held, _too_large(held, size)
        else:
            yield held, text


def _too_large(held: HeldTask, size: int) -> Failure:
    join = held.worker.join
    limit = f"the worker '{join.worker_id}' has max_frame={join.max_frame}"
    if held.worker.is_hosted:
        limit = settings.LIMITS.describe("body_bytes")
    return Failure(f"The task has {size} bytes, and {limit}.", "overflow", context_tokens=join.max_frame // 5)


def _plan(held: HeldTask, work: ModelWork) -> _ModelCall:
    task = held.task
    assert task.run_id
    assert task.conversation
    prompt, identity = stored_prompt(task.route.tenant_id, work.prompt), model_identity(task.route.name, held.config)
    id, base = task.conversation.id, held.worker.cached.pop(task.run_id, None)
    # Which provider parts a message keeps depends on the model, so another model needs the whole history.
    is_same = base is not None and base.identity == identity and base.view == work.view
    if base and is_same and not (held.sent_whole or prompt.window or work.summary):
        return _ModelCall(work, id, prompt, identity, base, TurnRange(id, base.turn + 1, work.turn))
    return _ModelCall(work, id, prompt, identity, None, uncompacted_range(id, work, prompt))


def _remember(held: HeldTask, call: _ModelCall, count: int) -> None:
    worker, run_id, work = held.worker, held.task.run_id, call.work
    if run_id and not work.summary and MESSAGE_CACHE in worker.join.features:
        worker.cached[run_id] = CachedHistory(work.turn, count, call.identity, work.view)
        if len(worker.cached) > _RUNS_CACHED:
            worker.cached.popitem(last=False)


def _tool_task(held: HeldTask, work: ToolWork) -> dict[str, Any]:
    task = held.task
    return {
        "task_id": task.id,
        "tool_name": task.route.name,
        "input": work.arguments,
        "agent_id": work.agent_id,
        "run_id": task.run_id,
        "idempotency_key": task.id.rpartition("-")[0],
        "tenant": held.config.slug,
        "conversation_key": work.conversation_key,
        "metadata": work.metadata,
        "approved": work.approved,
        "traceparent": _traceparent(held, work.trace_id, task.id.split("-")[1]),
    }


def _traceparent(held: HeldTask, trace_id: str, subject: str) -> str:
    return TraceParent(trace_id, span_id(trace_id, held.task.run_id or 0, subject)).header


def _model_task(held: HeldTask, call: _ModelCall) -> dict[str, Any]:
    config, work, base = held.config, call.work, call.base
    request = build_request(call.conversation_id, work, call.prompt, call.identity, call.messages)
    _remember(held, call, len(request["messages"]) + (base.message_count if base else 0))
    request["context_policy"] = {"managed_by": "handrail"}  # Without one, Norns' worker cuts old results short.
    request["traceparent"] = _traceparent(held, work.trace_id, RUN_SPAN if work.summary else step_span(work.step))
    if base:
        request["messages_delta"] = {"base_count": base.message_count, "drop": 0, "append": request.pop("messages")}
    agent = {"agent_id": work.agent_id, "agent": work.name or config.agents[work.agent_id].name}
    return {**_model(held), **agent, **(work.for_code or {}), "run_id": held.task.run_id, "step": work.step, **request}


def _probe(held: HeldTask) -> dict[str, Any]:
    request = {"system_prompt": "", "tools": [], "messages": [UserMessage("Reply with the one word: ready")]}
    return {**_model(held), **request, "settings": {"timeout": probes.DEADLINE_SECONDS}}


def _model(held: HeldTask) -> dict[str, Any]:
    name = held.task.route.name
    task: dict[str, Any] = {"task_id": held.task.id, "model": name, "tenant": held.config.slug}
    if held.worker.is_hosted:  # Secrets go to the hosted worker alone.
        entry = held.config.models[name]
        key = decrypt(entry.sealed_secret) if entry.sealed_secret else None
        task["endpoint"] = Endpoint(
            entry.provider, entry.model_id, entry.base_url, key, entry.output_tokens, entry.script, entry.api
        )
    return task


def _mcp_fields(held: HeldTask) -> dict[str, Any]:
    """The keys that turn a tool task into a call to an MCP server. No other worker's task has any."""
    if not held.worker.is_hosted or (tool := held.config.mcp_tools.get(held.task.route.name)) is None:
        return {}
    assert held.mcp_session, "an MCP call is claimed with its session"
    return {
        "tool_name": tool.mcp_name,
        "mcp_server": _mcp_endpoint(tool.server),
        "mcp_session": held.mcp_session.name,
        "continues_mcp_session": held.mcp_session.was_used,
    }


def _listing_task(held: HeldTask, work: ListingWork) -> ToolTask:
    return ToolTask(
        task_id=held.task.id,
        tool_name="",
        input={},
        agent_id=0,
        run_id=0,
        idempotency_key=held.task.id,
        tenant=held.config.slug,
        conversation_key="",
        metadata={},
        mcp_server=_mcp_endpoint(work.server),
    )


def _mcp_endpoint(server: McpServerConfig) -> McpEndpoint:
    secret = decrypt(server.sealed_secret) if server.sealed_secret else None
    return McpEndpoint(server.name, server.url, server.timeout_seconds, secret, server.auth_header)


def _web_fields(held: HeldTask) -> dict[str, Any]:
    if held.worker.is_hosted and isinstance(work := held.task.work, ToolWork) and not work.follows_redirects:
        return {"follows_redirects": False}
    if not held.worker.is_hosted or held.task.route.name != SEARCH.name or not (search := held.config.search):
        return {}
    return {
        "search": SearchEndpoint(search.provider, search.url, search.sealed_secret and decrypt(search.sealed_secret))
    }


def _delivery_task(held: HeldTask, work: DeliveryWork) -> dict[str, Any] | Failure:
    assert held.worker.is_hosted
    if isinstance(parcel := build_payload(work.delivery_id), Failure):
        return parcel
    runless = {"agent_id": 0, "run_id": 0, "idempotency_key": "", "conversation_key": "", "metadata": {}}
    return {"task_id": held.task.id, "tool_name": DELIVER, "input": parcel, "tenant": held.config.slug, **runless}
