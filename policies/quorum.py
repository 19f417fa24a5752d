"""Who may approve a call, and when enough people have.

Each matching rule is satisfied on its own, and one approval counts for every rule that names its giver. People are
counted, not keys: see `tenants.roles.Actor.person`.

The run's end user is an approver too, but only for the rules that name `user`. Every other reason to ask needs staff.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from handrail_server.policies.evaluation import PolicyDecision, VerdictReason
from handrail_server.policies.schema import GROUP_PREFIX, USER

Groups = Mapping[str, Collection[str]]
"""The e-mail addresses of each group's members, by the group's name."""


class Approver(NamedTuple):
    """A member or an API key that may decide calls."""

    name: str
    """The name in the audit log."""
    role: str
    person: str
    key_id: int | None = None
    """Tells keys apart, since their names are not unique."""


END_USER = Approver(USER, USER, USER)
"""The run's end user, whichever token or key passes on their decision."""


class Requirement(NamedTuple):
    """What one rule needs: approvals from `people` different people among `approvers`."""

    approvers: tuple[str, ...] = ()
    """If it is empty, any operator or admin will do."""
    people: int = 1

    def __str__(self) -> str:
        if not self.approvers:
            return "any operator or admin" if self.people == 1 else f"any {self.people} operators or admins"
        return self.listed if self.people == 1 else f"{self.people} of {self.listed}"

    @property
    def listed(self) -> str:
        return " or ".join("the end user" if each == USER else each for each in self.approvers)

    def names(self, approver: Approver, groups: Groups) -> bool:
        """Whether the approver is listed: by role, by address, or through a group.

        A key has its own role and its maker's groups. An address means only the member in person. The entry `owner`
        means an owner's key, and no other name can begin with `owner:`.
        """
        if approver == END_USER:
            return USER in self.approvers
        identities = {approver.name, approver.role} - {USER}
        identities |= {"operator"} if approver.role == "admin" else set()
        identities |= {"owner"} if approver.name.startswith("owner:") else set()
        identities |= {GROUP_PREFIX + name for name, members in groups.items() if approver.person in members}
        return not self.approvers or not identities.isdisjoint(self.approvers)


def requirements_of(decision: PolicyDecision) -> tuple[Requirement, ...]:
    """What the matching rules need. There is always at least one requirement.

    A rule without approvers is left out if any way to satisfy another rule satisfies it too. So it doesn't let people
    decide a call that the other rule reserves for its approvers. A rule that the end user can satisfy never replaces
    another reason to ask, be it a rule, an `otherwise` or the tool's own demand.
    """
    rules = [reason.rule for reason in decision.reasons if reason.rule]
    most: dict[tuple[str, ...], int] = {}
    for rule in rules:
        approvers = tuple(rule.approvers)
        most[approvers] = max(most.get(approvers, 0), rule.approvals)
    of_anyone = most.pop((), 1)
    of_listed_staff = max((people for approvers, people in most.items() if USER not in approvers), default=0)
    is_only_for_user = names_user(decision) and all(
        reason.rule and USER in reason.rule.approvers for reason in decision.reasons if reason.verdict == "ask"
    )
    if of_anyone > of_listed_staff and not is_only_for_user:
        most[()] = of_anyone
    return tuple(Requirement(*each) for each in most.items())


def names_user(decision: PolicyDecision) -> bool:
    return any(USER in approvers for approvers in decision.approvers)


def without_user(decision: PolicyDecision) -> PolicyDecision:
    """The decision as if no rule named the end user. Whether a lost call runs again is for staff alone."""

    def for_staff(reason: VerdictReason) -> VerdictReason:
        if not reason.rule or USER not in reason.rule.approvers:
            return reason
        staff = [each for each in reason.rule.approvers if each != USER]
        return replace(reason, rule=reason.rule.model_copy(update={"approvers": staff}))

    return PolicyDecision(tuple(map(for_staff, decision.reasons)))


def with_end_user(staff: Collection[Approver], user: str | None) -> list[Approver]:
    """All who could approve a call of a run whose end user is `user`."""
    return [*staff, END_USER] if user is not None else list(staff)


def with_second_person(requirements: tuple[Requirement, ...]) -> tuple[Requirement, ...]:
    """Makes sure that no one person can satisfy all the requirements. The second may come from any of their lists."""
    if any(each.people > 1 for each in requirements):
        return requirements
    listed = tuple(dict.fromkeys(approver for each in requirements for approver in each.approvers))
    return (*(each for each in requirements if each.approvers != listed), Requirement(listed, 2))


def excludes_requester(decision: PolicyDecision) -> bool:
    return any(reason.rule and reason.rule.exclude_requester for reason in decision.reasons)


@dataclass(frozen=True)
class Quorum:
    """The requirements for one call, and the approvals that it has so far."""

    requirements: tuple[Requirement, ...]
    groups: Groups
    excluded: Collection[str] = ()
    """The people who can't approve, because a rule has `exclude_requester`."""
    given: tuple[Approver, ...] = ()

    def __str__(self) -> str:
        return ", and also ".join(map(str, self.requirements))

    def names(self, approver: Approver) -> bool:
        """Whether any rule lists the approver, who may then deny the call."""
        return any(requirement.names(approver, self.groups) for requirement in self.requirements)

    def counts(self, requirement: Requirement, approver: Approver) -> bool:
        return approver.person not in self.excluded and requirement.names(approver, self.groups)

    def missing(self, requirement: Requirement) -> int:
        """How many more people must approve for this requirement."""
        return max(requirement.people - len(self._approved(requirement)), 0)

    @property
    def unmet(self) -> list[Requirement]:
        return [requirement for requirement in self.requirements if self.missing(requirement)]

    @property
    def awaits_user(self) -> bool:
        """Whether the end user's confirmation would bring the call nearer to going out."""
        return any(USER in requirement.approvers for requirement in self.unmet)

    def who_can(self, requirement: Requirement, candidates: Iterable[Approver]) -> list[Approver]:
        """The candidates whose approval would add to the requirement. Of one person's, only the first is listed."""
        approved = self._approved(requirement)
        found: dict[str, Approver] = {}
        for candidate in candidates:
            if candidate.person not in approved and self.counts(requirement, candidate):
                found.setdefault(candidate.person, candidate)
        return list(found.values())

    def needs(self, approver: Approver) -> bool:
        """Whether this approval would bring the call nearer to going out, or would let it out."""
        if unmet := self.unmet:
            return any(self.who_can(requirement, [approver]) for requirement in unmet)
        return approver.person not in self.excluded and self.names(approver)

    def is_repeat(self, approver: Approver) -> bool:
        """Whether the person has approved already, and can add nothing in this role or under this name."""
        return any(each.person == approver.person for each in self.given) and not self.needs(approver)

    def is_out_of_reach(self, candidates: Collection[Approver]) -> bool:
        """Whether the call would lack approvals even if all the candidates approved."""
        return any(len(self.who_can(each, candidates)) < self.missing(each) for each in self.unmet)

    def _approved(self, requirement: Requirement) -> set[str]:
        return {approver.person for approver in self.given if self.counts(requirement, approver)}
