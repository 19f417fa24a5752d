"""Enforces usage limits on requests, tool calls, tokens and cost.

A run's limits cover that run and all runs below it. So a call must fit the limits of its own run, and of every run
above. The tenant's monthly budget spans many trees, and is enforced outside the engine, where a task gets its worker.
An end user's budget is checked here as one more limit on cost, against the totals that `user_budgets` keeps.
"""

from collections.abc import Callable
from typing import NamedTuple

from handrail_server.agents.config.snapshot import Config, LimitSet
from handrail_server.policies.schema import UsageLimits, describe_policy
from handrail_server.runs.engine.core import events, run_end
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import OpenAsk, SendInput
from handrail_server.runs.engine.core.inputs import RaiseLimits, RaiseRefused, ResolveAsk, Tick
from handrail_server.runs.engine.core.state import Run, State
from handrail_server.runs.engine.core.waits import OnLimit, OnRaise, OnReservations
from handrail_server.runs.engine.limits import user_budgets
from handrail_server.runs.engine.limits.amounts import UNKNOWN_COST, Amount, Caps
from handrail_server.tenants.base.errors import Conflict, Forbidden, Invalid
from handrail_server.tenants.base.money import format_dollars, usd_text
from handrail_server.tenants.base.schemas import parse

_TOKENS_AND_COST = Amount(max_tokens=1, max_cost_usd=1)


class _Limit(NamedTuple):
    """One limit on one kind of usage, and how much of it is taken."""

    run_id: int
    """The run that the limit covers, together with all runs below it."""
    source: str
    name: str
    limit: int
    asks: bool
    used: int
    reserved: int
    of_user: user_budgets.Budget | None = None
    """Set if the limit is an end user's budget, which covers all their runs."""

    def is_exceeded_by(self, need: Amount) -> bool:
        """Whether the need is too large even after all other calls have released their reservations."""
        more: int = getattr(need, self.name)
        return self.used + more > self.limit

    def has_room_for(self, need: Amount) -> bool:
        more: int = getattr(need, self.name)
        return self.used + self.reserved + more <= self.limit


def limit_sets(config: Config, agent_id: int, message: Caps | None, *, is_root: bool) -> list[LimitSet]:
    """The limits that are set on one run: by policies and, for a root run, by its message."""
    of_policies = config.usage_limits(agent_id, is_root=is_root)
    return [*of_policies, LimitSet("the message", message.limits, message.asks)] if message and is_root else of_policies


def enforce(ctx: DecisionContext, need: Amount, unreadable: dict[str, str] | None = None) -> bool:
    """Whether the run may use `need` now. If not, the run has failed, or it waits for an admin or for other calls.

    If a call exceeds two limits and either has `on_limit: fail`, the run fails without asking. `unreadable` is kept in
    the state while tool calls are held.
    """
    limits = _limits_on(ctx, need)
    if not limits and ctx.run.held is None:
        return True
    if exceeded := [limit for limit in limits if limit.is_exceeded_by(need)]:
        if fatal := next((limit for limit in exceeded if not (limit.asks and ctx.policy_stack.may_ask_people)), None):
            run_end.fail(ctx, _exceeded_error(fatal, need), "user_budget" if fatal.of_user else "usage_limit")
        elif not isinstance(ctx.run.held, OnLimit):
            of_highest_run = [limit for limit in exceeded if limit.run_id == exceeded[0].run_id]
            _ask_or_wait(ctx, of_highest_run, need, unreadable or {})
        return False
    if isinstance(ctx.run.held, OnLimit):
        ctx.close_run_ask("superseded")
    if not all(limit.has_room_for(need) for limit in limits):
        if ctx.run.held != OnReservations():
            ctx.record(events.WaitingForRoom())
        return False
    if ctx.run.held:
        ctx.record(events.HoldEnded())
    return True


def fits(ctx: DecisionContext, need: Amount) -> bool:
    return all(limit.has_room_for(need) for limit in _limits_on(ctx, need))


def fatal_token_or_cost_limit(ctx: DecisionContext, need: Amount) -> str | None:
    """The name of a limit on tokens or on cost for which `enforce` would fail the run."""
    exceeded = (limit for limit in _limits_on(ctx, _TOKENS_AND_COST) if limit.is_exceeded_by(need))
    return next((limit.name for limit in exceeded if not (limit.asks and ctx.policy_stack.may_ask_people)), None)


def token_and_cost_check(ctx: DecisionContext) -> Callable[[Amount], bool] | None:
    """Returns a test of whether an amount fits the limits on tokens and on cost. None if there is no such limit."""
    if not (limits := _limits_on(ctx, _TOKENS_AND_COST)):
        return None
    return lambda need: all(limit.has_room_for(need) for limit in limits)


def cap_on_cost(ctx: DecisionContext) -> str | None:
    """Says which budget or cost limit applies to the run, if any does."""
    if ctx.world.config.monthly_budget is not None:
        return "the tenant has a monthly budget"
    if sources := [each.source for _, each in _limit_sets_from_root(ctx) if "max_cost_usd" in each.amounts]:
        return f"{sources[0]} sets max_cost_usd"
    budgets = user_budgets.budgets_on(ctx)
    return f"{describe_policy(budgets[0].layer)} sets a user_budget" if budgets else None


def unpriced_model_error(ctx: DecisionContext) -> str | None:
    """The error for a run whose model has no price. For a served agent, see `charging.unpriced_usage_error`."""
    if ctx.model_spec.price_source != "unpriced" or ctx.run.is_served:
        return None
    return unpriced_error(ctx, ctx.run.model)


def unpriced_error(ctx: DecisionContext, model: str) -> str | None:
    """None unless a budget or a cost limit applies to the run."""
    if (cap := cap_on_cost(ctx)) is None:
        return None
    return (
        f"The model '{model}' is unpriced, and {cap}. "
        "Give a vault model `input_usd_per_mtok` and `output_usd_per_mtok`: 0 if it is free. "
        "The installation's owner prices a worker's model."
    )


def resolve_ask(ctx: DecisionContext, held: OnLimit, input: ResolveAsk) -> None:
    """Handles an admin's decision about raising a limit. A denial also fails the run that has the limit."""
    if input.outcome == "answered":
        raise Conflict(f"Ask {held.ask_id} is about a limit. It is approved or denied, and text doesn't settle it.")
    if input.role != "admin":
        raise Forbidden("Only an admin decides whether a limit is raised.")
    limited = _conversation_of(ctx, held.limited_run_id)
    if input.outcome == "denied":
        ctx.close_run_ask("denied", input)
        error = f"{held.error} {input.by} chose not to raise it." + (f" They said: {input.text}" if input.text else "")
        ctx.effects.append(SendInput(limited.id, RaiseRefused(held.limited_run_id, error)))
        run_end.fail(ctx, error, "usage_limit")
        return
    raised = held.proposed | _edited_limits(held, input)
    ctx.close_run_ask("approved", input, None if raised == held.proposed else serialize_limits(raised))
    ctx.raised[held.limited_run_id] = raised
    ctx.effects.append(SendInput(limited.id, RaiseLimits(held.limited_run_id, raised, input.by)))


def handle_raise(ctx: DecisionContext, input: RaiseLimits) -> None:
    """Raises this run's limits, and wakes the runs that asked. A smaller value from an older ask lowers nothing."""
    if not (run := ctx.live_run) or run.id != input.run_id:
        return
    if higher := {name: limit for name, limit in input.limits.items() if limit > run.raised.get(name, 0)}:
        ctx.record(events.LimitRaised(higher, input.by))
        ctx.effects += [SendInput(id, Tick()) for id in ctx.world.held_conversations(run.origin.root_run_id, "limit")]


def wake_waiting_runs(ctx: DecisionContext, before: Run | None) -> None:
    """Sends a `Tick` to the runs of the tree that this decision may have unblocked.

    If this run's ask has closed, all runs that waited for its answer wake. If a limit still holds them, one of them
    asks again. If this run has released a reservation or stopped waiting, the oldest run that waits for room wakes.
    """
    if not ctx.events or before is None:
        return
    if isinstance(before.held, OnLimit) and ctx.run.held != before.held:
        ctx.effects += [
            SendInput(id, Tick()) for id in ctx.world.held_conversations(before.origin.root_run_id, "raise")
        ]
    still_waits = ctx.run.id == before.id and ctx.run.held == OnReservations()
    if before.reserved or (before.held and not still_waits):
        waiting = (id for id in ctx.world.held_conversations(before.origin.root_run_id, "room") if id != ctx.state.id)
        if (first := next(waiting, None)) is not None:
            ctx.effects.append(SendInput(first, Tick()))


def serialize_limits(limits: dict[str, int]) -> dict[str, int | str]:
    """The limits as people write them, with money in US dollars."""
    return {name: usd_text(value) if name == "max_cost_usd" else value for name, value in limits.items()}


def _limit_sets_from_root(ctx: DecisionContext) -> list[tuple[int, LimitSet]]:
    """The limits of each run from the root down to this one, with that run's id."""
    config, origin = ctx.world.config, ctx.run.origin
    if origin.limits is None and not config.has_usage_limits:
        return []
    found = []
    for depth, run_id in enumerate((*origin.lineage, origin.run_id)):
        agent_id = ctx.state.agent_id if run_id == origin.run_id else origin.ancestors[depth]
        for each in limit_sets(config, agent_id, origin.limits, is_root=depth == 0):
            found.append((run_id, each))
    return found


def _limits_on(ctx: DecisionContext, need: Amount) -> list[_Limit]:
    """The limits on the kinds of usage that `need` has, root first."""
    found = []
    for run_id, (source, amounts, asks) in _limit_sets_from_root(ctx):
        for name, limit in amounts.items():
            if getattr(need, name):
                used, reserved = _usage_under(ctx, run_id, name)
                in_force = max(limit, _raised_to(ctx, run_id, name)) if asks else limit
                found.append(_Limit(run_id, source, name, in_force, asks, used, reserved))
    if need.max_cost_usd and ctx.world.config.has_user_budgets:
        for budget in user_budgets.budgets_on(ctx):
            taken = user_budgets.taken(ctx, budget)
            found.append(_Limit(ctx.run.id, budget.layer, "max_cost_usd", budget.limit, False, taken, 0, budget))
    return found


def _usage_under(ctx: DecisionContext, run_id: int, name: str) -> tuple[int, int]:
    """How much of one kind that run and those below it have used, and have reserved apart from this run."""
    own: int = getattr(ctx.run.used, name)
    if run_id == ctx.run.id and not ctx.state.has_children:
        return own, 0
    others, reserved = ctx.world.tree_usage(ctx.run.origin.root_run_id).under(run_id, without=ctx.run.id)
    return own + getattr(others, name), getattr(reserved, name)


def _raised_to(ctx: DecisionContext, run_id: int, name: str) -> int:
    """The value that an admin has raised the run's limit to, earlier or in this decision. 0 if nobody has."""
    run = _conversation_of(ctx, run_id).run
    assert run
    return max(run.raised.get(name, 0), ctx.raised.get(run_id, {}).get(name, 0))


def _conversation_of(ctx: DecisionContext, run_id: int) -> State:
    """The state of this run's conversation, or of the conversation of a run above it."""
    if run_id == ctx.run.id:
        return ctx.state
    origin, state = ctx.run.origin, ctx.state
    for _ in origin.lineage[origin.lineage.index(run_id) :]:
        assert state.run
        assert state.run.origin.parent_id
        parent = ctx.world.conversation(origin.root_id, state.run.origin.parent_id)
        assert parent
        state = parent
    return state


def _ask_or_wait(ctx: DecisionContext, exceeded: list[_Limit], need: Amount, unreadable: dict[str, str]) -> None:
    if not _has_open_ask(ctx, exceeded[0].run_id) and not _is_about_to_be_cancelled(ctx):
        _ask_admin(ctx, exceeded, need, unreadable)
    elif ctx.run.held != OnRaise():
        ctx.record(events.WaitingForRaise(unreadable))


def _has_open_ask(ctx: DecisionContext, limited_run_id: int) -> bool:
    """Whether another run has already asked about that run's limits. One ask serves all runs that the limits hold."""
    if not ctx.is_in_tree:
        return False
    origin = ctx.run.origin
    others = (id for id in ctx.world.held_conversations(origin.root_run_id, "limit") if id != ctx.state.id)
    states = (ctx.world.conversation(origin.root_id, id) for id in others)
    holds = (state.run.held for state in states if state and state.run)
    return any(isinstance(held, OnLimit) and held.limited_run_id == limited_run_id for held in holds)


def _is_about_to_be_cancelled(ctx: DecisionContext) -> bool:
    """Whether a run above has just ended or been cancelled, so that this run's `CancelRun` is on its way."""
    above = ((id, _conversation_of(ctx, id).live_run) for id in ctx.run.origin.lineage)
    return any(run is None or run.id != id or run.cancelled_by is not None for id, run in above)


def _ask_admin(ctx: DecisionContext, exceeded: list[_Limit], need: Amount, unreadable: dict[str, str]) -> None:
    """Proposes to double each exceeded limit, or to raise it to what the next call needs if that is more."""
    needed = {limit.name: limit.used + getattr(need, limit.name) for limit in exceeded}
    proposed = needed.copy()
    for limit in exceeded:
        proposed[limit.name] = max(proposed[limit.name], 2 * limit.limit)
    limited_run_id, error, ask_id = exceeded[0].run_id, _exceeded_error(exceeded[0], need), ctx.world.new_id("ask")
    ctx.record(events.LimitReached(ask_id, limited_run_id, error, needed, proposed, unreadable))
    changes = " and ".join(f"{name} to {_format(name, value)}" for name, value in proposed.items())
    question = f"{ctx.run.origin.name} has reached a usage limit. Raise {changes} for run {limited_run_id}?"
    ctx.record(asked := events.WaitingForUser("", ask_id, "limit", question, reason=error))
    ctx.effects.append(OpenAsk(asked, None, serialize_limits(proposed), [["admin"]]))


def _edited_limits(held: OnLimit, input: ResolveAsk) -> dict[str, int]:
    """The limits that the admin has entered in place of the proposed ones."""
    if unknown := sorted((input.arguments or {}).keys() - held.proposed.keys()):
        raise Invalid.field("arguments", f"can set only {', '.join(held.proposed)}, not {unknown[0][:100]}")
    edited = parse(UsageLimits, input.arguments or {}).amounts()
    for name, limit in edited.items():
        if limit < held.needed[name]:
            least = serialize_limits(held.needed)[name]
            raise Invalid.field(name, f"must be at least {least}, or the next call wouldn't fit")
    return edited


def _exceeded_error(limit: _Limit, need: Amount) -> str:
    if limit.of_user:
        return limit.of_user.exceeded_error(limit.used, need.max_cost_usd)
    value, used, more = (_format(limit.name, each) for each in (limit.limit, limit.used, getattr(need, limit.name)))
    next_use = {
        "max_requests": "another is due",
        "max_tool_calls": f"the model asks for {more} more",
        **({"max_cost_usd": "another step is due"} if need.max_cost_usd == UNKNOWN_COST else {}),
    }.get(limit.name, f"the next call could take {more}, with the whole of its `max_tokens`")
    return (
        f"usage limit exceeded: {limit.name}={value}, set by {limit.source}. "
        f"Run {limit.run_id} and those below it have used {used}, and {next_use}."
    )


def _format(name: str, value: int) -> str:
    return format_dollars(value) if name == "max_cost_usd" else str(value)
