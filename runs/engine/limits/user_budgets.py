"""Keeps the running totals of what each end user has spent. `usage_limits` checks a model call against them.

An attempt adds its worst case to the totals when it is sent, and that is replaced by its charge when it ends. So calls
that run at the same time, on any node, can't pass a budget together.
"""

import hashlib
from decimal import Decimal
from typing import NamedTuple

from handrail.wire import to_json
from handrail_server.policies.schema import describe_policy
from handrail_server.policies.totals import format_window
from handrail_server.runs.engine.calls import call_counts
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import ChangeTotal
from handrail_server.runs.engine.core.events import AttemptCharged, Compacted, Event, LlmResponse, UserBudgetReserved
from handrail_server.runs.engine.core.state import CountedShare
from handrail_server.runs.engine.limits.amounts import UNKNOWN_COST, Reservation
from handrail_server.tenants.base.end_users import pseudonym
from handrail_server.tenants.base.money import format_dollars, to_nanos


class Budget(NamedTuple):
    """One policy's budget for the run's end user."""

    layer: str
    key: str
    """Identifies its running total."""
    within: int
    limit: int
    """In nanodollars, like the amounts in the total."""

    def exceeded_error(self, taken: int, need: int) -> str:
        next_use = f"the next could cost {format_dollars(need)}, with the whole of its `max_tokens`"
        return (
            f"user budget exceeded: {describe_policy(self.layer)} lets each user spend {format_dollars(self.limit)} in "
            f"the last {format_window(self.within)}. This user's calls have spent or reserved {format_dollars(taken)}, "
            f"and {'another step is due' if need == UNKNOWN_COST else next_use}."
        )


def key_prefix(digest_key: str, user: str) -> str:
    """How the keys of all of a user's totals begin, so that an erasure finds those of earlier policies too."""
    return "u" + pseudonym(digest_key, user)[:19]


def budgets_on(ctx: DecisionContext) -> list[Budget]:
    """The budgets that bind the run. Changing a budget's amount keeps its total, and changing its window doesn't."""
    config, origin = ctx.world.config, ctx.run.origin
    if origin.user is None or not config.has_user_budgets:
        return []
    found = []
    for layer, _ in ctx.policy_stack.layers:
        if (budget := layer.policy.user_budget).max_usd is not None:
            kind, is_agents, _ = layer.name.partition(":")
            agent_id = call_counts.agent_for(config, layer, (*origin.ancestors, ctx.state.agent_id)) if is_agents else 0
            which = hashlib.sha256(to_json([config.tenant_id, kind, agent_id, budget.within]).encode()).hexdigest()
            key = key_prefix(config.digest_key, origin.user) + which[:12]
            found.append(Budget(layer.name, key, budget.within, to_nanos(budget.max_usd)))
    return found


def taken(ctx: DecisionContext, budget: Budget) -> int:
    """What the user has spent, and what their other runs have reserved."""
    settle(ctx)
    own = (share for share in ctx.user_budget_shares if share.key == budget.key and share.is_in_window(ctx.world.now))
    return int(ctx.total(budget.key, budget.within)) - sum(int(share.amount) for share in own)


def reserve(ctx: DecisionContext, reserved: Reservation) -> None:
    """Adds the attempt that has just been recorded as sent."""
    settle(ctx)
    if shares := _add(ctx, reserved.cost or 0):
        ctx.record(UserBudgetReserved(shares))
        ctx.user_budget_shares = shares


def settle(ctx: DecisionContext) -> None:
    """Gives back the reservation of an attempt that has ended, and adds the decision's charges so far, each once."""
    if ctx.user_budget_shares and not (ctx.live_run and ctx.live_run.user_budget_shares):
        for share in ctx.user_budget_shares:
            if share.is_in_window(ctx.world.now):
                ctx.change_total(ChangeTotal(share, is_return=True))
        ctx.user_budget_shares = ()
    new, ctx.events_charged_to_user = ctx.events[ctx.events_charged_to_user :], len(ctx.events)
    _add(ctx, sum(_cost(event) for _, event in new))


def _cost(event: Event) -> int:
    """A late reply costs nothing, because an `AttemptCharged` has already paid for it."""
    if isinstance(event, AttemptCharged) or (isinstance(event, LlmResponse | Compacted) and not event.late):
        return event.cost or 0
    return 0


def _add(ctx: DecisionContext, cost: int) -> tuple[CountedShare, ...]:
    shares = tuple(
        CountedShare(each.key, each.within, ctx.world.now, Decimal(cost), before=ctx.total(each.key, each.within))
        for each in (budgets_on(ctx) if cost else ())
    )
    for share in shares:
        ctx.change_total(ChangeTotal(share))
    return shares
