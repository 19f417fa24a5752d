"""The frames that carry tasks. A model task has only the new messages when its worker has the rest."""

from collections.abc import Iterator, Sequence
from typing import Any

from django.conf import settings

from handrail.wire import MESSAGE_CACHE, Endpoint, Failure, UserMessage, frame
from runs.engine.effects import ModelWork, ToolWork
from runs.engine.prompt import Prompt
from runs.requests import Span, build_request, first_turn_needed, identity_of, stored_messages, stored_prompt
from runs.tasks import probes
from runs.tasks.queue import ListingWork
from tenants.sealing import WrongVaultKeys, unseal
from workers import mcp_frames, web_frames
from workers.roster import Cached, Held

_RUNS_CACHED = 4096


def frames_for(tasks: Sequence[Held]) -> Iterator[tuple[Held, str | Failure]]:
    """Each task with its frame, or with the reason why it can't be sent."""
    known = {held: _known(held) for held in tasks if isinstance(held.task.work, ModelWork)}
    messages = dict(zip(known, stored_messages([_span(held, base) for held, base in known.items()]), strict=True))
    for held in tasks:
        work = held.task.work
        try:
            if isinstance(work, ToolWork):
                target = mcp_frames.call_target(held) or web_frames.call_target(held)
                text = frame("tool_task", _tool_task(held, work) | target)
            elif isinstance(work, ListingWork):
                text = frame("tool_task", mcp_frames.listing(held, work))
            elif isinstance(work, ModelWork):
                text = frame("llm_task", _model_task(held, work, known[held], messages[held]))
            else:
                text = frame("llm_task", _probe(held))
        except WrongVaultKeys as error:
            yield held, Failure(str(error), "refused")
            continue
        limit = held.link.join.max_frame
        if len(text) * 4 > limit and (size := len(text.encode())) > limit:
            yield held, _too_large(held, size)
        else:
            _remember(held)
            yield held, text


def _too_large(held: Held, size: int) -> Failure:
    join = held.link.join
    limit = f"the worker '{join.worker_id}' has max_frame={join.max_frame}"
    if held.link.tenant_id is None:
        limit = settings.LIMITS.named("body_bytes")
    advice = " Begin a new conversation, or raise that." if isinstance(held.task.work, ModelWork) else ""
    return Failure(f"The task has {size} bytes, and {limit}.{advice}", "overflow")


def _known(held: Held) -> Cached | None:
    assert held.task.run_id
    cached = held.link.cached.pop(held.task.run_id, None)
    if cached is None or held.sent_whole or _prompt(held).window:
        return None
    # Which provider parts a message keeps depends on the model, so another model needs the whole history.
    return cached if cached.identity == identity_of(held.task.route.name, held.config) else None


def _remember(held: Held) -> None:
    link, task = held.link, held.task
    if isinstance(task.work, ModelWork) and task.run_id and MESSAGE_CACHE in link.join.features:
        link.cached[task.run_id] = Cached(
            task.work.turn, task.work.message_count, identity_of(task.route.name, held.config)
        )
        if len(link.cached) > _RUNS_CACHED:
            link.cached.popitem(last=False)


def _span(held: Held, base: Cached | None) -> Span:
    assert held.task.home
    work = held.task.work
    assert isinstance(work, ModelWork)
    first = base.turn + 1 if base else first_turn_needed(_prompt(held), work.turn, work.step)
    return Span(held.task.home.conversation_id, first, work.turn)


def _prompt(held: Held) -> Prompt:
    assert isinstance(held.task.work, ModelWork)
    return stored_prompt(held.config.tenant_id, held.task.work.prompt)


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
    }


def _model_task(held: Held, work: ModelWork, base: Cached | None, messages: list[str]) -> dict[str, Any]:
    config = held.config
    request = build_request(_prompt(held), messages, identity_of(held.task.route.name, config), work.step)
    request["context_policy"] = {"managed_by": "handrail"}  # Without one, Norns' worker cuts old results short.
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
    if held.link.tenant_id is None:  # Secrets go to the hosted worker alone.
        entry = held.config.models[name]
        key = unseal(entry.sealed_secret) if entry.sealed_secret else None
        task["endpoint"] = Endpoint(
            entry.provider, entry.model_id, entry.base_url, key, entry.output_tokens, entry.script
        )
    return task
