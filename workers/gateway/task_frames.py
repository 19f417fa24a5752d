"""Builds the frames that carry tasks to workers.

If a worker still has a run's history, its next model task carries only the new messages. Secrets are decrypted here,
for one task at a time, and only for the hosted worker.
"""

import logging
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from django.conf import settings

from handrail.notification_payloads import DELIVER
from handrail.tracing import TraceParent
from handrail.wire import (
    CALLER_TOOLS,
    FILES,
    MESSAGE_CACHE,
    REPLY_CONTROL,
    Endpoint,
    Failure,
    McpEndpoint,
    SearchEndpoint,
    ToolTask,
    Usage,
    UserMessage,
    frame,
    unsent_failure,
)
from handrail_server.agents.config.snapshot import McpServerConfig
from handrail_server.agents.tools.web_tools import SEARCH
from handrail_server.integrations.norns.sockets import MODEL_TASK_FIELDS
from handrail_server.integrations.notifications.payloads import build_payload
from handrail_server.policies.schema import describe_policy
from handrail_server.runs.engine.core.effects import CallerWork, ModelWork, ToolWork
from handrail_server.runs.engine.core.ids import RUN_SPAN, span_id, step_span
from handrail_server.runs.engine.limits.amounts import UNKNOWN_COST
from handrail_server.runs.engine.model.prompt import FROM_CALLER, Prompt
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.evals import attempts as eval_attempts
from handrail_server.runs.files import prompts as file_prompts
from handrail_server.runs.model_requests import (
    TurnRange,
    build_request,
    model_identity,
    stored_messages,
    stored_prompt,
    uncompacted_range,
)
from handrail_server.runs.tasks import probes
from handrail_server.runs.tasks.queue import DeliveryWork, EvalWork, LimitsWork, ListingWork, ProbeWork
from handrail_server.tenants.base.encryption import UndecryptableSecret, decrypt
from handrail_server.workers.gateway.registry import CachedHistory, HeldTask

logger = logging.getLogger(__name__)

_MAX_CACHED_RUNS = 4096


@dataclass(slots=True)
class _ModelCall:
    work: ModelWork
    conversation_id: int
    prompt: Prompt
    identity: str
    cached: CachedHistory | None
    """The part of the history that the worker already has."""
    turns: TurnRange | None
    """The stored messages to send. None if compaction is involved: `build_request` then loads them itself."""
    messages: list[str] | None = None
    """The messages of `turns`, once they are loaded."""


def frames_for(tasks: Sequence[HeldTask]) -> Iterator[tuple[HeldTask, str | Failure]]:
    """Yields each task with its frame, or with the reason why it can't be sent."""
    calls = {held: _plan_model_call(held, held.task.work) for held in tasks if type(held.task.work) is ModelWork}
    to_load = [(call, call.turns) for call in calls.values() if call.turns]
    for (call, _), messages in zip(to_load, stored_messages([turns for _, turns in to_load]), strict=True):
        call.messages = messages
    for held in tasks:
        try:
            outcome = _frame(held, calls)
        except UndecryptableSecret as error:
            logger.error("Task %s can't be sent. %s", held.task.id, error)
            # A transport failure is retried, and another node may be able to decrypt the secret.
            outcome = Failure(error.message, "transport", usage=Usage())
        if isinstance(outcome, str) and (size := len(outcome.encode())) > held.worker.join.max_frame:
            held.worker.cached.pop(held.task.run_id or 0, None)
            outcome = _too_large(held, size)
        yield held, outcome


def _frame(held: HeldTask, calls: dict[HeldTask, _ModelCall]) -> str | Failure:
    match work := held.task.work:
        case EvalWork():
            return _eval_frame(held, work)
        case ModelWork():
            if work.for_code is not None and (refusal := _refusal_unless_it_asks(held, work)):
                return refusal
            if refusal := _refusal_unless_honoured(held, work, calls[held].prompt):
                return refusal
            fields = _model_task(held, calls[held])
            if work.for_code is not None and CALLER_TOOLS in held.worker.join.features:
                fields["policed_tools"] = _policed_tools(held, work)
            return frame("llm_task", fields)
        case ToolWork():
            return frame("tool_task", _tool_task(held, work) | (_mcp_fields(held) or _web_fields(held)))
        case ListingWork():
            return frame("tool_task", _listing_task(held, work))
        case DeliveryWork():
            task = _delivery_task(held, work)
            return task if isinstance(task, Failure) else frame("tool_task", task)
        case LimitsWork():
            return frame("llm_task", _probe_task(held) | {"purpose": "limits"})
        case ProbeWork():
            return frame("llm_task", _probe_task(held))


def _policed_tools(held: HeldTask, work: ModelWork) -> list[str]:
    """Globs for the served agent's tools that policy or a pause could stop. Each such tool is a side effect."""
    patterns = {pause.name for pause in held.config.pauses.by_id.values() if pause.scope == "tool" and pause.name}
    for layer, _ in held.config.policy_stack(work.agent_id, work.caller.ancestors if work.caller else ()).layers:
        patterns.update(rule.tool for rule in layer.policy.rules if rule.verdict != "allow")
        if layer.policy.otherwise != "allow":
            return ["*"]
    return ["*"] if "@side_effect" in patterns else sorted(patterns - {"@read_only"})


def _refusal_unless_it_asks(held: HeldTask, work: ModelWork) -> Failure | None:
    """Keeps a served agent from a worker that runs its tools unasked, if policy or a pause could stop one of them.

    The tools of such a worker are unknown, so a rule could apply unless it names a built-in tool.
    """
    if CALLER_TOOLS in held.worker.join.features:
        return None
    caller = work.caller or CallerWork()
    causes = ["this run began on a worker that does"] if caller.has_asked else []
    for layer, _ in held.config.policy_stack(work.agent_id, caller.ancestors).layers:
        rules = (rule for rule in layer.policy.rules if rule.verdict != "allow")
        if layer.policy.otherwise != "allow" or any(rule.tool not in BUILTINS for rule in rules):
            causes.append(f"{describe_policy(layer.name)} could deny one or ask about it")
    paused = (pause.name for pause in held.config.pauses.by_id.values() if pause.scope == "tool")
    causes += [f"the tool '{name}' is paused" for name in paused if name not in BUILTINS]
    if work.reserved.cost == UNKNOWN_COST:
        causes.append("it doesn't say which models it uses, which a budget or a cost limit needs")
    if not causes:
        return None
    return unsent_failure(
        f"The worker '{held.worker.join.worker_id}' doesn't ask before a served agent's tool calls, and {causes[0]}. "
        "Upgrade handrail-sdk on that worker, and retry the run."
    )


def _refusal_unless_honoured(held: HeldTask, work: ModelWork, prompt: Prompt) -> Failure | None:
    """A caller relies on what it has set, so a worker that would ignore any of it is not given the call.

    A worker that names no feature at all, such as one of Norns', is taken to read no settings.
    """
    if FROM_CALLER not in prompt.settings:
        return None
    features, given = held.worker.join.features, prompt.from_caller("settings")
    if work.for_code is not None:
        ignored, cause = given, "a served agent has its own settings"
    elif REPLY_CONTROL in features:
        return None
    else:
        ignored = [name for name in given if name in ("tool_choice", "output") or not features]
        cause = f"the worker '{held.worker.join.worker_id}' lacks the feature `{REPLY_CONTROL}`. Upgrade its SDK"
    names = ", ".join(f"`{name}`" for name in ignored)
    return unsent_failure(f"The request sets {names}, which can't be honoured: {cause}.") if ignored else None


def _too_large(held: HeldTask, size: int) -> Failure:
    join = held.worker.join
    limit = f"the worker '{join.worker_id}' has max_frame={join.max_frame}"
    if held.worker.is_hosted:
        limit = settings.LIMITS.describe("body_bytes")
    return Failure(f"The task has {size} bytes, and {limit}.", "overflow", context_tokens=join.max_frame // 5)


def _plan_model_call(held: HeldTask, work: ModelWork) -> _ModelCall:
    task = held.task
    assert task.run_id
    assert task.conversation
    prompt, identity = stored_prompt(task.route.tenant_id, work.prompt), model_identity(task.route.name, held.config)
    id, cached = task.conversation.id, held.worker.cached.pop(task.run_id, None)
    # Which provider parts a message keeps depends on the model, so another model needs the whole history.
    is_reusable = (
        cached is not None and not work.is_release and cached.identity == identity and cached.view == work.view
    )
    if cached and is_reusable and not (held.sent_whole or prompt.window or work.summary or work.has_files):
        return _ModelCall(work, id, prompt, identity, cached, TurnRange(id, cached.turn + 1, work.turn))
    return _ModelCall(work, id, prompt, identity, None, uncompacted_range(id, work, prompt))


def _note_cached(held: HeldTask, call: _ModelCall, count: int) -> None:
    """Records that the worker will have `count` messages of the run once it has this task."""
    worker, run_id, work = held.worker, held.task.run_id, call.work
    if run_id and not (work.summary or work.is_release) and MESSAGE_CACHE in worker.join.features:
        worker.cached[run_id] = CachedHistory(work.turn, count, call.identity, work.view)
        if len(worker.cached) > _MAX_CACHED_RUNS:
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
        "user": work.user,
        "started_by": work.started_by,
        "approved": work.approved,
        "approved_by": work.approved_by,
        "traceparent": _traceparent(held, work.trace_id, task.id.split("-")[1]),
    } | ({"files": work.files} if work.files else {})


def _traceparent(held: HeldTask, trace_id: str, subject: str) -> str:
    return TraceParent(trace_id, span_id(trace_id, held.task.run_id or 0, subject)).header


def _model_task(held: HeldTask, call: _ModelCall) -> dict[str, Any]:
    config, work, cached = held.config, call.work, call.cached
    request = build_request(
        call.conversation_id, work, call.prompt, call.identity, call.messages, partial(_unread_files, held)
    )
    _note_cached(held, call, len(request["messages"]) + (cached.message_count if cached else 0))
    request |= MODEL_TASK_FIELDS
    request["traceparent"] = _traceparent(held, work.trace_id, RUN_SPAN if work.summary else step_span(work.step))
    if cached:
        request["messages_delta"] = {"base_count": cached.message_count, "drop": 0, "append": request.pop("messages")}
    if work.caller and work.caller.released:
        request |= {"purpose": "calls", "released": work.caller.released}
    elif work.caller and work.caller.checkpoint:
        request["checkpoint"] = work.caller.checkpoint
    agent = {"agent_id": work.agent_id, "agent": work.name or config.agents[work.agent_id].name}
    return {
        **_model_fields(held),
        **agent,
        **(work.for_code or {}),
        "run_id": held.task.run_id,
        "step": work.step,
        **request,
    }


def _eval_frame(held: HeldTask, work: EvalWork) -> str | Failure:
    """It names no run, so the worker neither caches its history nor takes it for the recorded run's."""
    identity = model_identity(held.task.route.name, held.config)
    request = eval_attempts.request_for(held.task, identity, partial(_unread_files, held))
    if isinstance(request, Failure):
        return request
    if refusal := _refusal_unless_honoured(held, work, stored_prompt(held.task.route.tenant_id, work.prompt)):
        return refusal
    held.built_at = time.monotonic()
    agent = {"agent_id": work.agent_id, "agent": work.name, "run_id": None, "step": work.step}
    return frame("llm_task", {**_model_fields(held), **agent, **request, **MODEL_TASK_FIELDS})


def _unread_files(held: HeldTask, messages: list[Any]) -> dict[str, str]:
    """Decides which files this model and this worker can't be given, and keeps them for the call's result."""
    support = held.config.model_spec(held.task.route.name).files if FILES in held.worker.join.features else None
    held.unread_files = file_prompts.unread_files(messages, support)
    return {file.id: file.unread or "" for file in held.unread_files}


def _probe_task(held: HeldTask) -> dict[str, Any]:
    """A minimal model call that belongs to no run."""
    request = {"system_prompt": "", "tools": [], "messages": [UserMessage("Reply with the one word: ready")]}
    return {**_model_fields(held), **request, "settings": {"timeout": probes.DEADLINE_SECONDS, "cache": False}}


def _model_fields(held: HeldTask) -> dict[str, Any]:
    name = held.task.route.name
    task: dict[str, Any] = {"task_id": held.task.id, "model": name, "tenant": held.config.slug}
    if held.worker.is_hosted:  # Only the hosted worker is sent secrets.
        entry = held.config.models[name]
        key = decrypt(entry.sealed_secret) if entry.sealed_secret else None
        task["endpoint"] = Endpoint(
            entry.provider,
            entry.model_id,
            entry.base_url,
            key,
            entry.output_tokens,
            entry.script,
            entry.api,
            region=entry.region,
            project=entry.project,
            deployment=entry.deployment,
            api_version=entry.api_version,
        )
    return task


def _mcp_fields(held: HeldTask) -> dict[str, Any]:
    """The fields that make a tool task a call to an MCP server. Empty for any other task."""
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
    """Asks the hosted worker for an MCP server's tools."""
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
    """The fields that the hosted worker needs for a call to a web tool. Empty if it needs none."""
    if held.worker.is_hosted and isinstance(work := held.task.work, ToolWork) and not work.follows_redirects:
        return {"follows_redirects": False}
    if not held.worker.is_hosted or held.task.route.name != SEARCH.name or not (search := held.config.search):
        return {}
    return {
        "search": SearchEndpoint(search.provider, search.url, search.sealed_secret and decrypt(search.sealed_secret))
    }


def _delivery_task(held: HeldTask, work: DeliveryWork) -> dict[str, Any] | Failure:
    """Asks the hosted worker to send a notification."""
    assert held.worker.is_hosted
    if isinstance(payload := build_payload(work.delivery_id), Failure):
        return payload
    no_run = {"agent_id": 0, "run_id": 0, "idempotency_key": "", "conversation_key": "", "metadata": {}}
    return {"task_id": held.task.id, "tool_name": DELIVER, "input": payload, "tenant": held.config.slug, **no_run}
