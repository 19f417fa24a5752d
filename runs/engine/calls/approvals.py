"""Counts a call's approvals against the policy in force now. `policies.quorum` has the rules for counting."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from handrail_server.policies.evaluation import PolicyDecision
from handrail_server.policies.quorum import (
    END_USER,
    Approver,
    Groups,
    Quorum,
    excludes_requester,
    requirements_of,
    with_second_person,
)
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.state import Approval, Call
from handrail_server.runs.engine.core.waits import OnAsk


@dataclass(frozen=True)
class Tally:
    quorum: Quorum
    approvals: tuple[Approval, ...]
    """The approvals that still count, oldest first."""
    valid_for: int | None

    @property
    def is_met(self) -> bool:
        return not self.quorum.unmet

    @property
    def valid_until(self) -> int | None:
        """When the first of the approvals expires. The call is then checked again, if it has not gone out."""
        return self.approvals[0].at + self.valid_for * 1000 if self.approvals and self.valid_for else None


def as_approver(approval: Approval) -> Approver:
    return Approver(approval.by, approval.role, approval.person or approval.by, approval.key_id)


def given_for_ask(call: Call) -> tuple[Approval, ...]:
    """The approvals for the call's open ask. Running a lost call again takes new ones, since it may act twice."""
    return call.rerun_approvals if isinstance(call.on, OnAsk) and call.on.kind == "lost_call" else call.all_approvals


def still_valid(given: Sequence[Approval], candidates: Callable[[], Collection[Approver]]) -> tuple[Approval, ...]:
    """Leaves out the approvals of revoked keys and of removed members. One from a former admin loses that role.

    This is only for an open ask. Once an ask has closed, its decision stands. So does the end user's confirmation,
    which outlives the token that brought it.
    """
    roles = {(each.name, each.key_id): each.role for each in (*candidates(), END_USER)} if given else {}
    return tuple(
        approval if role == "admin" else replace(approval, role=role)
        for approval in given
        if (role := roles.get((approval.by, approval.key_id)))
    )


def count(ctx: DecisionContext, decision: PolicyDecision, given: Sequence[Approval]) -> Tally:
    origin, world = ctx.run.origin, ctx.world
    requesters = partial(world.requesters, (*origin.lineage, origin.run_id))
    return tally(
        decision, given, world.config.groups, world.now, requesters, knows_starter=origin.started_by is not None
    )


def count_for_ask(ctx: DecisionContext, call: Call, decision: PolicyDecision) -> Tally:
    """Counts the approvals that the call's open ask has so far."""
    return count(ctx, decision, still_valid(given_for_ask(call), ctx.world.possible_approvers))


def tally(
    decision: PolicyDecision,
    given: Sequence[Approval],
    groups: Groups,
    now: int,
    requesters: Callable[[], Collection[str]],
    *,
    knows_starter: bool = True,
) -> Tally:
    """Like `count`, for callers that have no `DecisionContext`. `requesters` is called only if a rule needs it."""
    requirements, excludes, valid_for = requirements_of(decision), excludes_requester(decision), decision.valid_for
    if excludes and not knows_starter:  # Any one approver may be the requester.
        requirements = with_second_person(requirements)
    empty = Quorum(requirements, groups, requesters() if excludes else ())
    needs_person = excludes or any(requirement.people > 1 for requirement in requirements)
    counting = tuple(
        approval
        for approval in given
        if (valid_for is None or now < approval.at + valid_for * 1000)
        and any(empty.counts(requirement, as_approver(approval)) for requirement in requirements)
        # Release 0.1.0 did not record whose key approved, so that could be the requester or another approver.
        and not (needs_person and approval.person is None and approval.by.startswith(("key:", "owner:")))
    )
    return Tally(Quorum(requirements, groups, empty.excluded, tuple(map(as_approver, counting))), counting, valid_for)
