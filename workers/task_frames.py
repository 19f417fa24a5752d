"""The frames that carry tasks. A model task has only the new messages when its worker has the rest."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from django.conf import settings

from handrail.tracing import TraceParent
from handrail.wire import MESSAGE_CACHE, Endpoint, Failure, Usage, UserMessage, frame
from handrail_server.runs.engine.effects import ModelWork, ToolWork
from handrail_server.runs.engine.prompt import Prompt
from handrail_server.runs.engine.spans import RUN, of_step, span_id
from handrail_server.runs.requests import Span, build_request, identity_of, plain_span, stored_messages, stored_prompt
from handrail_server.runs.tasks import probes
from handrail_server.runs.tasks.queue import DeliveryWork, LimitsWork, ListingWork
from handrail_server.tenants.sealing import UnopenedSecret, unseal
from handrail_server.workers import deliveries, mcp_frames, web_frames
from handrail_server.workers.roster import Cached, Held

logger = logging.getLogger(__name__)

_RUNS_CACHED = 4096


@dataclass(slots=True)
class _ModelCall:
    work: ModelWork
    conversation_id: int
    prompt: Prompt
    identity: str
    base: Cached | None
    """What its worker has of the history."""
    span: Span | None
    messages: list[str] | None = None
    """Those of the span."""


def frames_for(tasks: Sequence[Held]) -> Iterator[tuple[Held, str | Failure]]:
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
                target = mcp_frames.call_target(held) or web_frames.call_target(held)
                text = frame("tool_task", _tool_task(held, work) | target)
            elif isinstance(work, ListingWork):
                text = frame("tool_task", mcp_frames.listing(held, work))
            elif isinstance(work, DeliveryWork):
                if isinstance(task := deliveries.task_for(held, work), Failure):
                    yield held, task
                    continue
                text = frame("tool_task", task)
            elif isinstance(work, LimitsWork):
                text = frame("llm_task", _probe(held) | {"purpose": "limits"})
            else:
                text = frame("llm_task", _probe(held))
        except UnopenedSecret as error:
            logger.error("Task %s can't be sent. %s", held.task.id, error)
            yield held, Failure(error.message, "transport", usage=Usage())  # Tried again, perhaps on another node.
            continue
        limit = held.link.join.max_frame
        if len(text) * 4 > limit and (size := len(text.encode())) > limit:
            held.link.cached.pop(held.task.run_id or 0, None)
            yield held, _too_large(held, size)
        else:
            yield held, text


def _too_large(held: Held, size: int) -> Failure:
    join = held.link.join
    limit = f"the worker '{join.worker_id}' has max_frame={join.max_frame}"
    if held.link.is_hosted:
        limit = settings.LIMITS.named("body_bytes")
    return Failure(f"The task has {size} bytes, and {limit}.", "overflow", context_tokens=join.max_frame // 5)


def _plan(held: Held, work: ModelWork) -> _ModelCall:
    task = held.task
    assert task.run_id
    assert task.home
    prompt, identity = stored_prompt(task.route.tenant_id, work.prompt), identity_of(task.route.name, held.config)
    id, base = task.home.conversation_id, held.link.cached.pop(task.run_id, None)
    # Which provider parts a message keeps depends on the model, so another model needs the whole history.
    is_same = base is not None and base.identity == identity and base.view == work.view
    if base and is_same and not (held.sent_whole or prompt.window or work.summary):
        return _ModelCall(work, id, prompt, identity, base, Span(id, base.turn + 1, work.turn))
    return _ModelCall(work, id, prompt, identity, None, plain_span(id, work, prompt))


def _remember(held: Held, call: _ModelCall, count: int) -> None:
    link, run_id, work = held.link, held.task.run_id, call.work
    if run_id and not work.summary and MESSAGE_CACHE in link.join.features:
        link.cached[run_id] = Cached(work.turn, count, call.identity, work.view)
        if len(link.cached) > _RUNS_CACHED:
            link.cached.popitem(last=False)


def _tool_task(held: Held, work: ToolWork) -> dict[str, Any]:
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


def _traceparent(held: Held, trace_id: str, subject: str) -> str:
    return TraceParent(trace_id, span_id(trace_id, held.task.run_id or 0, subject)).header


def _model_task(held: Held, call: _ModelCall) -> dict[str, Any]:
    config, work, base = held.config, call.work, call.base
    request = build_request(call.conversation_id, work, call.prompt, call.identity, call.messages)
    _remember(held, call, len(request["messages"]) + (base.message_count if base else 0))
    request["context_policy"] = {"managed_by": "handrail"}  # Without one, Norns' worker cuts old results short.
    request["traceparent"] = _traceparent(held, work.trace_id, RUN if work.summary else of_step(work.step))
    if base:
        request["messages_delta"] = {"base_count": base.message_count, "drop": 0, "append": request.pop("messages")}
    agent = {"agent_id": work.agent_id, "agent": work.name or config.agents[work.agent_id].name}
    return {**_model(held), **agent, **(work.for_code or {}), "run_id": held.task.run_id, "step": work.step, **request}


def _probe(held: Held) -> dict[str, Any]:
    request = {"system_prompt": "", "tools": [], "messages": [UserMessage("Reply with the one word: ready")]}
    return {**_model(held), **request, "settings": {"timeout": probes.DEADLINE_SECONDS}}


def _model(held: Held) -> dict[str, Any]:
    name = held.task.route.name
    task: dict[str, Any] = {"task_id": held.task.id, "model": name, "tenant": held.config.slug}
    if held.link.is_hosted:  # Secrets go to the hosted worker alone.
        entry = held.config.models[name]
        key = unseal(entry.sealed_secret) if entry.sealed_secret else None
        task["endpoint"] = Endpoint(
            entry.provider, entry.model_id, entry.base_url, key, entry.output_tokens, entry.script, entry.api
        )
    return task
