"""What policy would say to a call, and why. Nothing runs."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import msgspec
from pydantic import BaseModel, Field

from agents.config import AgentConfig, Config
from agents.config_cache import current_config
from handrail.wire import Tool
from policies.calls import Ground, always_denies, judge
from policies.schema import Rule, Verdict, WhenLost
from runs.engine.admission import ruling_in
from runs.engine.state import State
from runs.engine.tools.registry import BUILTINS
from runs.models import Ask, Conversation
from tenants.refusals import Invalid
from tenants.roles import Actor, Permission
from tenants.strict import Name, Strict, suggest


class SupposedCall(Strict):
    agent: Name | int
    """Its name or id."""
    tool: Name
    arguments: dict[str, Any] = {}
    ancestors: Annotated[list[Name | int], Field(max_length=20)] = []
    """The agents above it, root first."""
    calls_made: dict[Name, Annotated[int, Field(ge=0)]] = {}
    """How often the conversation has called each tool, for `after_calls`."""


class Reason(BaseModel):
    layer: str
    verdict: Verdict
    rule_number: int | None = None
    rule: Rule | None = None
    text: str


class Explanation(BaseModel):
    verdict: Verdict
    decided_by: Reason
    others: list[Reason]
    """The other rules that matched, and the `otherwise` of each layer in which none did."""
    offered: bool
    """Whether the agent's model is shown the tool at all."""
    argument_faults: str | None
    """Arguments that don't fit the schema fail before policy is asked."""
    approvers: list[list[str]]
    expires_after: int | None
    valid_for: int | None
    when_lost: WhenLost | Literal["default"]


def explain(actor: Actor, call: SupposedCall) -> Explanation:
    actor.require(Permission.READ)
    config = current_config(actor.tenant.id)
    agent = _agent(config, "agent", call.agent)
    standing = config.standing(agent.id, tuple(_agent(config, "ancestors", each).id for each in call.ancestors))
    tool = _tool(config, "tool", call.tool)
    made = [(_tool(config, "calls_made", name), count) for name, count in call.calls_made.items()]
    ruling = judge(standing, tool, call.arguments, made)
    reasons = [_reason(ground) for ground in ruling.grounds]
    if ruling.verdict == "ask" and not standing.may_ask_people:
        reasons.insert(0, Reason(layer="ancestors", verdict="deny", text="child_humans: never, so nobody can be asked"))
    target = config.agents_by_name.get(str(call.arguments.get("agent_name")))
    denials = {
        "launch_agent": standing.deny_launch(target.id if target else None),
        "list_agents": standing.deny_listing(),
    }
    if denial := denials.get(tool.name):
        reasons.insert(0, Reason(layer=denial.layer, verdict="deny", text=f"the sub-agent policy ({denial.reason})"))
    hidden = {
        "launch_agent": standing.deny_delegating(),
        "list_agents": standing.deny_listing(),
        "ask_human": not standing.may_ask_people,
    }
    return Explanation(
        verdict=reasons[0].verdict,
        decided_by=reasons[0],
        others=reasons[1:],
        offered=agent.definition.wants(tool) and not always_denies(standing, tool) and not hidden.get(tool.name),
        argument_faults=config.faults_in_call(tool.name, call.arguments),
        approvers=ruling.approvers,
        expires_after=ruling.expires_after,
        valid_for=ruling.valid_for,
        when_lost=ruling.when_lost or "default",
    )


def refresh_approvers(asks: Sequence[Ask]) -> None:
    """Put on each open ask those who may decide it now, since policy may have changed after it was asked."""
    if not (open_calls := [ask for ask in asks if ask.status == "open" and ask.kind != "question"]):
        return
    config = current_config(open_calls[0].tenant_id)
    rows = Conversation.objects.filter(id__in={ask.run.conversation_id for ask in open_calls})
    states = {id: msgspec.json.decode(text, type=State) for id, text in rows.values_list("id", "state")}
    for ask in open_calls:
        state = states.get(ask.run.conversation_id)
        if state and state.run and (call := state.run.call(ask.tool_call_id)):
            ask.approvers = ruling_in(state, config, call).approvers


def _reason(ground: Ground) -> Reason:
    return Reason(
        layer=ground.layer, verdict=ground.verdict, rule_number=ground.number, rule=ground.rule, text=str(ground)
    )


def _agent(config: Config, field: str, given: str | int) -> AgentConfig:
    agent = config.agents.get(given) if isinstance(given, int) else config.agents_by_name.get(given)
    if agent is None:
        raise Invalid.field(field, f"there is no agent {given!r}. {suggest(str(given), config.agents_by_name)}")
    return agent


def _tool(config: Config, field: str, name: str) -> Tool:
    if name not in BUILTINS and name not in config.tools:
        raise Invalid.field(field, f"there is no tool '{name}'. {suggest(name, [*BUILTINS, *config.tools])}")
    return config.tools.get(name) or Tool(name)
