"""Previews a policy edit: which recent real calls and launches it would have decided differently. Nothing is saved."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from pydantic import BaseModel

from handrail_server.agents.config.cache import current_config
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.policies.edits import PolicyEdit, config_with_edits
from handrail_server.policies.evaluation import STRICTNESS, always_denies
from handrail_server.policies.schema import Verdict
from handrail_server.runs.engine.calls.dispatch import tool_named
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.policy_preview.dry_run import hypothetical_run
from handrail_server.runs.policy_preview.explain import (
    LaunchTarget,
    Reason,
    agent_named,
    judge_with_reasons,
    target_named,
)
from handrail_server.runs.policy_preview.past_calls import PastCall, PastConversation, read_past_calls
from handrail_server.runs.policy_preview.replayed_history import ReplayedHistory
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import Name, StrictSchema
from handrail_server.tenants.roles import Actor, Permission

_MAX_RUN_IDS = 10


class SupposedPolicy(StrictSchema):
    agent: Name | int | None = None
    """The agent's name or id. Without an agent, the edit is to the tenant's policy."""
    policy: dict[str, Any]
    """The keys to change, as in a PUT."""


class Difference(BaseModel):
    """A group of calls whose verdict would change in the same way."""

    agent: str
    tool: str
    target: str | None
    """For a launch, the agent that is launched."""
    before: Verdict
    after: Verdict
    decided_by: Reason
    """Its `because` is about the earliest of the calls."""
    calls: int
    runs: int
    run_ids: list[int]
    """The latest few of those runs."""


class WhatIf(BaseModel):
    replayed: int
    """How many calls were evaluated, including launches."""
    runs: int
    complete: bool
    """False if older calls were left out."""
    changed: int
    differences: list[Difference]


class _Turn(NamedTuple):
    at: datetime
    conversation: PastConversation
    calls: list[PastCall]


def what_if(actor: Actor, supposed: SupposedPolicy) -> WhatIf:
    actor.require(Permission.ADMINISTER)
    config = current_config(actor.tenant.id)
    agent_id = None if supposed.agent is None else agent_named(config, "agent", supposed.agent).id
    try:
        edited = config_with_edits(config, [PolicyEdit(agent_id, supposed.policy)])
    except Invalid as invalid:
        raise invalid.under("policy") from None
    return replay(actor, config, edited, [agent_id])


def replay(actor: Actor, config: Config, edited: Config, agent_ids: Sequence[int | None]) -> WhatIf:
    """Compares the verdicts under `config` and `edited`. `agent_ids` says whose policies differ; None is the tenant.

    Each call is evaluated under both configurations. Comparing with what really happened would blame this edit for
    earlier ones.
    """
    actor.require(Permission.ADMINISTER)
    past = read_past_calls(actor.tenant.id, None if None in agent_ids else [id for id in agent_ids if id])
    replayed: Counter[int] = Counter()
    groups: dict[tuple[str, str, str | None, Verdict, Verdict, str], tuple[Reason, list[int]]] = {}
    # Agents that were created since `config` was read are skipped.
    conversations = [each for each in past.conversations if config.agents.keys() >= set(each.agent_ids)]
    turns = _turns_reaching_policy(config, conversations)
    current, proposed = (_evaluate_calls(each, conversations, turns) for each in (config, edited))
    for (agent, call, before), (_, _, after) in zip(current, proposed, strict=True):
        replayed[call.run_id] += 1
        if before.verdict != after.verdict:
            target = _target(config, call)
            key = (agent, call.name, target.name if target else None, before.verdict, after.verdict, after.text)
            groups.setdefault(key, (after, []))[1].append(call.run_id)
    differences = [
        Difference(
            agent=agent,
            tool=tool,
            target=launched,
            before=was,
            after=verdict,
            decided_by=reason,
            calls=len(run_ids),
            runs=len(set(run_ids)),
            run_ids=sorted(set(run_ids), reverse=True)[:_MAX_RUN_IDS],
        )
        for (agent, tool, launched, was, verdict, _), (reason, run_ids) in groups.items()
    ]
    # Changes that allow more come first, because a call that was wrongly allowed can't be undone.
    differences.sort(key=lambda each: (STRICTNESS[each.after] > STRICTNESS[each.before], -each.calls))
    return WhatIf(
        replayed=replayed.total(),
        runs=len(replayed),
        complete=past.complete,
        changed=sum(each.calls for each in differences),
        differences=differences,
    )


def _turns_reaching_policy(config: Config, conversations: list[PastConversation]) -> list[_Turn]:
    """The turns and calls in the order in which policy checked them. Calls that failed earlier are left out."""
    turns = []
    for conversation in conversations:
        ctx = hypothetical_run(config, conversation.agent_id, conversation.ancestors)
        for at, calls in conversation.turns:
            reaching = (call for call in calls if call.judged or _is_hidden_by_policy(ctx, call.name))
            turns.append(_Turn(at, conversation, sorted(reaching, key=lambda call: call.held)))
    return sorted(turns, key=lambda turn: turn.at)


def _is_hidden_by_policy(ctx: DecisionContext, name: str) -> bool:
    """Whether the agent has the tool but is not offered it, because policy always denies it."""
    exists = name in BUILTINS or ctx.world.config.tool(name) is not None
    return exists and ctx.definition.wants(tool := tool_named(ctx, name)) and always_denies(ctx.policy_stack, tool)


def _evaluate_calls(
    config: Config, conversations: list[PastConversation], turns: list[_Turn]
) -> Iterator[tuple[str, PastCall, Reason]]:
    """Yields each call with its agent's name and the deciding reason.

    As in the engine, a call counts towards `after_calls` and totals from the moment at which it is allowed.
    """
    replayed = ReplayedHistory(config, conversations)
    for at, conversation, calls in turns:
        ctx = hypothetical_run(config, conversation.agent_id, conversation.ancestors)
        waiting: list[PastCall] = []
        for call in calls:
            if call.held:
                replayed.let_out(ctx, conversation, waiting, at)
                waiting.clear()
            tool, history = tool_named(ctx, call.name), replayed.before(ctx, conversation, call, at)
            decision, reasons = judge_with_reasons(ctx, tool, call.arguments, history, _target(config, call))
            yield ctx.agent.name, call, reasons[0]
            # This uses the rules' own verdict, because the engine also counts a launch that the allowlist then stops.
            if decision.verdict == "allow" and not (call.name in BUILTINS and BUILTINS[call.name].is_forbidden(ctx)):
                replayed.let_out(ctx, conversation, [call], at)
            elif reasons[0].verdict == "ask" and (call.let_through or not call.asked):
                waiting.append(call)
        replayed.let_out(ctx, conversation, waiting, at)


def _target(config: Config, call: PastCall) -> LaunchTarget | None:
    if call.target and call.target.agent_id:
        stored = None if call.target.created else config.agents.get(call.target.agent_id)
        return LaunchTarget(stored.name, stored.id) if stored else call.target
    if call.name == "delegate":
        return LaunchTarget(str(call.arguments.get("name", ""))[:100], created=True)
    if call.target or (call.name == "launch_agent" and "agent_name" in call.arguments):
        return target_named(config, call.target.name if call.target else str(call.arguments["agent_name"])[:200])
    return None
