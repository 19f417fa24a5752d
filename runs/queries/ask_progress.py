"""How far an ask has come: who has approved, what is still needed, and who can give it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec

from handrail_server.agents.config.cache import current_config
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.policies.approvers import possible_approvers
from handrail_server.policies.quorum import Approver, Quorum, Requirement, with_end_user
from handrail_server.policies.schema import USER
from handrail_server.runs.engine.calls import approvals
from handrail_server.runs.engine.core.state import Approval
from handrail_server.runs.models import Ask
from handrail_server.runs.policy_preview.explain import current_decisions
from handrail_server.runs.queries.requesters import requesters_by_run
from handrail_server.tenants.base import clock


class Need(NamedTuple):
    """A rule that is not satisfied yet."""

    requirement: Requirement
    missing: int
    """How many more people must approve."""
    can_approve: list[str]
    """Who still can: one name for each person. It shows who the members are, so it is only for those who decide."""

    def __str__(self) -> str:
        listed = self.requirement.listed or "any operator or admin"
        return f"{self.missing} approval{'s' * (self.missing > 1)} from {listed}"


@dataclass(frozen=True)
class AskProgress:
    approvals: tuple[Approval, ...]
    """Oldest first. While the ask is open, only those that still count."""
    needs: tuple[Need, ...] = ()
    quorum: Quorum | None = None
    """None unless the ask is open and about a tool call."""
    changed_totals: tuple[str, ...] = ()
    """Each total that the call passes now, in words, unless the ask's `reason` already says the same."""

    @property
    def is_stuck(self) -> bool:
        """Whether too few people are left who could approve. An admin may then deny the call."""
        return any(len(need.can_approve) < need.missing for need in self.needs)

    @property
    def awaits_user(self) -> bool:
        return any(USER in need.can_approve for need in self.needs)

    @property
    def awaits_only_user(self) -> bool:
        return bool(self.needs) and all(need.can_approve == [USER] for need in self.needs)

    @property
    def summary(self) -> str:
        """The progress in plain text. It is empty if there is nothing to say."""
        given = f"Approved by {', '.join(each.by for each in self.approvals)}." if self.approvals else ""
        needed = f"Needs {', and '.join(map(str, self.needs))}." if self.needs else ""
        stuck = "Too few people can approve, so an admin must deny it or change who may." if self.is_stuck else ""
        totals = (f"By now, {each}." for each in self.changed_totals)
        return " ".join(filter(None, (given, needed, stuck, *totals)))


def progress_of(asks: Sequence[Ask], config: Config | None = None) -> dict[int, AskProgress]:
    """By id, the progress of each of one tenant's asks, under the policy and the groups in force now.

    It also brings `approvers` up to date on each open ask. Nothing is saved. The writer must pass its `config`, because
    one that is loaded inside its transaction would stay in the cache after a rollback.
    """
    found = {ask.id: AskProgress(recorded_approvals(ask)) for ask in asks}
    if not (decisions := current_decisions(asks, config)):
        return found
    tenant_id, now = asks[0].tenant_id, clock.now_ms()
    groups, candidates = (config or current_config(tenant_id)).groups, possible_approvers(tenant_id)
    by_run = cache(lambda: requesters_by_run({id for ask in asks for id in (*ask.run.lineage, ask.run_id)}))

    def requesters(ask: Ask) -> set[str]:
        return {person for id in (*ask.run.lineage, ask.run_id) for person in by_run().get(id, ())}

    for ask in (ask for ask in asks if ask.id in decisions):
        call, decision = decisions[ask.id]
        ask.approvers = decision.approvers
        given = approvals.still_valid(approvals.given_for_ask(call), lambda: candidates)
        knows_starter = ask.run.started_by is not None
        tally = approvals.tally(decision, given, groups, now, partial(requesters, ask), knows_starter=knows_starter)
        quorum = tally.quorum
        needs = tuple(_need(quorum, each, with_end_user(candidates, ask.run.user)) for each in quorum.unmet)
        totals = dict.fromkeys(str(each.total) for each in decision.reasons if each.total and ask.kind == "approval")
        changed = tuple(each for each in totals if each not in (ask.reason or ""))
        found[ask.id] = AskProgress(tally.approvals, needs, quorum, changed)
    return found


def awaiting_user(asks: Iterable[Ask]) -> list[Ask]:
    """Those of one tenant's asks that wait for their end user to confirm a call, under the policy in force now."""
    calls = [ask for ask in asks if (ask.kind, ask.status) == ("approval", "open") and ask.run.user is not None]
    if not (calls and current_config(calls[0].tenant_id).has_user_approvers):
        return []
    progress = progress_of(calls)
    return [ask for ask in calls if progress[ask.id].awaits_user]


def _need(quorum: Quorum, requirement: Requirement, candidates: Iterable[Approver]) -> Need:
    """The installation's keys are named only where the tenant depends on them."""
    names, missing = [each.name for each in quorum.who_can(requirement, candidates)], quorum.missing(requirement)
    own = [name for name in names if not name.startswith("owner:")]
    return Need(requirement, missing, names if "owner" in requirement.approvers or len(own) < missing else own)


class EarlierEdit(NamedTuple):
    """What approvers changed in a call before this ask about it opened."""

    by: str
    original: dict[str, Any]
    """The arguments as the model wrote them."""


def earlier_edit(ask: Ask) -> EarlierEdit | None:
    if not ask.tool:
        return None
    earlier = Ask.objects.filter(run=ask.run_id, tool_call_id=ask.tool_call_id, id__lt=ask.id)
    edited = earlier.filter(edited_arguments__isnull=False).order_by("id")
    if not (editors := dict.fromkeys(edited.values_list("decided_by", flat=True))):
        return None
    return EarlierEdit(", ".join(filter(None, editors)), edited.values_list("arguments", flat=True).first() or {})


def recorded_approvals(ask: Ask) -> tuple[Approval, ...]:
    """The approvals that counted when the ask was last decided. It reads only the ask's row."""
    if ask.approvals is not None:
        return msgspec.convert(ask.approvals, tuple[Approval, ...])
    if ask.status == "approved" and ask.decided_by and ask.decided_at:
        return (Approval(ask.decided_by, "", round(ask.decided_at.timestamp() * 1000)),)
    return ()
