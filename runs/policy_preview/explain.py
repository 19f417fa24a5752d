"""Explains what policy would decide for one call, and why. The call is not made."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from django.conf import settings
from pydantic import BaseModel, Field

from handrail.tool_schemas import repair_schema
from handrail.wire import OfferedTool, Tool
from handrail_server.agents.config.cache import current_config
from handrail_server.agents.config.snapshot import AgentConfig, Config
from handrail_server.agents.schema_checks.checker import CpuAllowance
from handrail_server.policies.descriptions import describe_total
from handrail_server.policies.evaluation import History, PolicyDecision, VerdictReason, evaluate, for_typed_output
from handrail_server.policies.quorum import excludes_requester, requirements_of, without_user
from handrail_server.policies.schema import Layer, Rule, TotalAmount, Verdict, WhenLost
from handrail_server.policies.sentences import sentence_for
from handrail_server.policies.sources import MAX_SOURCES, UNKNOWN_SOURCE, Source, describe, kind_of
from handrail_server.policies.stack import Denial, PolicyStack
from handrail_server.policies.tool_patterns import HOOK_SOURCE
from handrail_server.policies.totals import EXACT, Share
from handrail_server.runs.engine.calls import call_counts
from handrail_server.runs.engine.calls.dispatch import argument_errors, policy_decision_in
from handrail_server.runs.engine.core.caller_requests import declared_tool, is_output_tool
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.state import Call, State
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.models import Ask, Conversation
from handrail_server.runs.policy_preview.dry_run import hypothetical_run, known_tools, offered_to
from handrail_server.runs.queries.totals import StoredTotals
from handrail_server.tenants.base.end_users import EndUser
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import Name, StrictSchema, suggest
from handrail_server.tenants.roles import Actor, Permission


class SupposedCall(StrictSchema):
    agent: Name | int
    """The agent's name or id."""
    tool: Name
    arguments: dict[str, Any] = {}
    for_caller: bool = False
    """A caller executes the tool. Any tool that is not in the catalogue is then taken to be one of that caller's."""
    ancestors: Annotated[list[Name | int], Field(max_length=20)] = []
    """The agents above it in the tree, root first."""
    calls_made: dict[Name, Annotated[int, Field(ge=0)]] = {}
    """How often each tool was called before, for `after_calls`. If one is a launch, the agent has children."""
    sources: Annotated[list[Name], Field(max_length=MAX_SOURCES)] = []
    """For `after`: the tools whose text has reached the conversation, and `@hook` or `@unknown`."""
    user: EndUser | None = None
    """The run's end user, for a total that is kept per `@user`."""
    total_before: TotalAmount | None = None
    """What to suppose that each total stands at. Without it, the real totals are read."""


class Reason(BaseModel):
    layer: str
    verdict: Verdict
    rule_number: int | None = None
    rule: Rule | None = None
    text: str
    because: str | None = None
    """For a rule with `total` or `after`: what the total stands at, and which text was read."""


class NeededApprovals(BaseModel):
    """What one rule needs before the call can go out."""

    approvers: list[str]
    """If it is empty, any operator or admin will do."""
    approvals: int
    """How many different people."""
    text: str


class CheckedTotal(BaseModel):
    """A total that the call is checked against, whether or not the call passes it."""

    layer: str
    rule_number: int
    text: str
    before: TotalAmount
    adds: TotalAmount
    over: TotalAmount


class Explanation(BaseModel):
    verdict: Verdict
    decided_by: Reason
    others: list[Reason]
    """The other rules that matched, and the `otherwise` of each layer in which none did."""
    offered: bool
    """Whether the agent's model is shown the tool at all."""
    argument_faults: str | None
    """How the arguments break the tool's schema. Such a call fails before policy is checked."""
    approvers: list[list[str]]
    needs: list[NeededApprovals]
    """All of these must be satisfied. It is empty unless the verdict is `ask`."""
    exclude_requester: bool
    sentence: str | None
    """What an approver would read."""
    totals: list[CheckedTotal]
    expires_after: int | None
    valid_for: int | None
    when_lost: WhenLost | Literal["default"]


class LaunchTarget(NamedTuple):
    """The agent that a call launches."""

    name: str
    agent_id: int | None = None
    created: bool = False
    """Whether a model created the agent. No allowlist applies to such an agent."""


def explain(actor: Actor, call: SupposedCall) -> Explanation:
    actor.require(Permission.READ)
    config = current_config(actor.tenant.id)
    agent = agent_named(config, "agent", call.agent)
    ancestors = tuple(agent_named(config, "ancestors", each).id for each in call.ancestors)
    tools = known_tools(config)
    if call.for_caller:
        tools |= {name: declared_tool(name) for name in (*call.calls_made, *call.sources) if name not in tools}
        tools[call.tool] = declared_tool(call.tool)
    tool = _tool(tools, "tool", call.tool)
    made = [(_tool(tools, "calls_made", name), count) for name, count in call.calls_made.items()]
    target = target_named(config, str(call.arguments.get("agent_name", ""))) if tool.name == "launch_agent" else None
    sources = {
        name: Source(None, kind_of(None if name in (HOOK_SOURCE, UNKNOWN_SOURCE) else _tool(tools, "sources", name)))
        for name in call.sources
    }
    stored, totals = StoredTotals(config).for_run(agent.id, ancestors), []

    def total_before(layer: Layer, rule: Rule, share: Share) -> Decimal:
        before = stored(layer, rule, share) if call.total_before is None else call.total_before
        totals.append(_checked_total(layer, rule, share, before))
        return before

    history = History(calls_made=lambda _: made, total_before=total_before, user=call.user, sources=lambda: sources)
    ctx = hypothetical_run(config, agent.id, ancestors)
    decision, reasons = judge_with_reasons(ctx, tool, call.arguments, history, target)
    asks = reasons[0].verdict == "ask"
    has_children = any(call.calls_made.get(name) for name in ("launch_agent", "delegate"))
    prompt = Prompt("", (OfferedTool(tool.name, tool.description, repair_schema(tool.input_schema)),))
    return Explanation(
        verdict=reasons[0].verdict,
        decided_by=reasons[0],
        others=reasons[1:],
        offered=call.for_caller or tool.name in offered_to(config, agent.id, ancestors, has_children=has_children),
        argument_faults=argument_errors(prompt, tool.name, call.arguments, CpuAllowance(settings.LIMITS)),
        approvers=decision.approvers,
        needs=[
            NeededApprovals(approvers=list(each.approvers), approvals=each.people, text=str(each))
            for each in (requirements_of(decision) if asks else ())
        ],
        exclude_requester=asks and excludes_requester(decision),
        sentence=sentence_for(decision, tool, call.arguments) if asks else None,
        totals=totals,
        expires_after=decision.expires_after,
        valid_for=decision.valid_for,
        when_lost=decision.when_lost or "default",
    )


def judge_with_reasons(
    ctx: DecisionContext,
    tool: Tool,
    arguments: dict[str, Any],
    history: History,
    target: LaunchTarget | None,
) -> tuple[PolicyDecision, list[Reason]]:
    """Returns the decision of the rules alone, and all the reasons including those of the sub-agent policy.

    The first reason gives the final verdict.
    """
    policy_stack = ctx.policy_stack
    decision = evaluate(policy_stack, tool, arguments, history)
    if is_output_tool(tool.name) and ctx.world.config.tool(tool.name) is None:
        decision = for_typed_output(decision)
    reasons = [_reason(reason) for reason in decision.reasons]
    denial = _denial(policy_stack, tool, target)
    needs_person = decision.verdict == "ask" or (
        not denial and tool.name in BUILTINS and BUILTINS[tool.name].is_forbidden(ctx)
    )
    if needs_person and not policy_stack.may_ask_people:
        reasons.insert(0, Reason(layer="ancestors", verdict="deny", text="child_humans: never, so nobody can be asked"))
    if denial:
        reasons.insert(0, Reason(layer=denial.layer, verdict="deny", text=f"the sub-agent policy ({denial.reason})"))
    return decision, reasons


def target_named(config: Config, name: str) -> LaunchTarget:
    agent = config.agents_by_name.get(name)
    return LaunchTarget(name, agent.id if agent else None)


def _denial(policy_stack: PolicyStack, tool: Tool, target: LaunchTarget | None) -> Denial | None:
    if target and not target.created:
        return policy_stack.launch_denial(target.agent_id)
    if target or tool.name in ("launch_agent", "delegate", "create_agent"):
        return policy_stack.delegation_denial()
    return policy_stack.listing_denial() if tool.name == "list_agents" else None


def current_decisions(asks: Sequence[Ask], config: Config | None = None) -> dict[int, tuple[Call, PolicyDecision]]:
    """For each open ask about a tool call, by id: the call, and what the policy in force now says about it."""
    if not (open_calls := [ask for ask in asks if ask.status == "open" and ask.kind != "question"]):
        return {}
    config = config or current_config(open_calls[0].tenant_id)
    rows = Conversation.objects.filter(id__in={ask.run.conversation_id for ask in open_calls})
    states = {id: msgspec.json.decode(text, type=State) for id, text in rows.values_list("id", "state")}

    def find(root_id: int, id: int) -> State | None:
        if id not in states and (text := Conversation.objects.filter(id=id).values_list("state", flat=True).first()):
            states[id] = msgspec.json.decode(text, type=State)
        return states.get(id)

    found, totals = {}, StoredTotals(config)
    for ask in open_calls:
        state = states.get(ask.run.conversation_id)
        if state and state.run and (call := state.run.call(ask.tool_call_id)):
            calls_of_others = partial(call_counts.of_others, find, state)
            total_before = totals.for_run(state.agent_id, state.run.origin.ancestors, call)
            decision = policy_decision_in(state, config, call, calls_of_others, total_before)
            found[ask.id] = call, without_user(decision) if ask.kind == "lost_call" else decision
    return found


def _reason(reason: VerdictReason) -> Reason:
    facts = [str(reason.total)] if reason.total else []
    facts += [f"the call comes {describe(reason.sources)}"] if reason.sources else []
    return Reason(
        layer=reason.layer,
        verdict=reason.verdict,
        rule_number=reason.number,
        rule=reason.rule,
        text=str(VerdictReason(reason.layer, reason.verdict, reason.rule, reason.number)),
        because=", and ".join(facts) or None,
    )


def _checked_total(layer: Layer, rule: Rule, share: Share, before: Decimal) -> CheckedTotal:
    assert rule.total
    # Not validated, because a sum may have more digits than anyone may write.
    return CheckedTotal.model_construct(
        layer=layer.name,
        rule_number=next(number for number, each in enumerate(layer.policy.rules, 1) if each is rule),
        text=describe_total(rule.total.model_dump()),
        before=before.normalize(EXACT),
        adds=share.amount,
        over=rule.total.over,
    )


def agent_named(config: Config, field: str, given: str | int) -> AgentConfig:
    agent = config.agents.get(given) if isinstance(given, int) else config.agents_by_name.get(given)
    if agent is None:
        raise Invalid.field(field, f"there is no agent {given!r}. {suggest(str(given), config.agents_by_name)}")
    return agent


def _tool(tools: Mapping[str, Tool], field: str, name: str) -> Tool:
    if name not in tools:
        raise Invalid.field(field, f"there is no tool '{name}'. {suggest(name, tools)}")
    return tools[name]
