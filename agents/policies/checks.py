"""Checks that involve several of a tenant's policies at once.

- The total number of rules is limited, because the writer reads all policies whenever the configuration changes.
- A parent with `child_humans: never` may not allow a child that has `ask` rules, because nobody could answer them.

The checks that read the database are called after the save, in its transaction. `at` is the prefix for the field names
in an `Invalid` error.
"""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from django.conf import settings

from handrail_server.agents.models import Agent, TenantPolicy
from handrail_server.policies.schema import Policy
from handrail_server.tenants.base.errors import Invalid

Policies = dict[int | None, tuple[str, Policy]]
"""Each agent's name and policy, by the agent's id. The tenant's policy has the key None."""


def require_rule_limit(tenant_id: int, at: str) -> None:
    """Raises Invalid if the tenant's stored policies have too many rules and conditions in total."""
    of_agents = Agent.objects.filter(tenant=tenant_id, removed_at=None).values_list("policy", "worker_policy")
    of_tenant = TenantPolicy.objects.filter(tenant=tenant_id).values_list("policy", flat=True)
    require_rule_limit_in(itertools.chain(of_tenant, *of_agents), at)


def require_rule_limit_in(policies: Iterable[Mapping[str, Any] | None], at: str) -> None:
    """Raises Invalid if these policies have too many rules and conditions in total."""
    rules = [rule for policy in policies if policy for rule in policy.get("rules", ())]
    if (count := len(rules) + sum(len(rule.get("when", ())) for rule in rules)) > settings.LIMITS.rules_per_tenant:
        limit = settings.LIMITS.describe("rules_per_tenant")
        raise Invalid.field(
            f"{at}rules",
            f"The tenant would have {count:,} rules and conditions, and {limit}. "
            "Rules that many agents share can go into the tenant's policy.",
        )


def find_unanswerable_asks(tenant_id: int) -> Policies:
    """Loads the policies of the parents and children that `require_answerable_among` could reject.

    This runs under the tenant's lock, so it parses as few policies as it can.
    """
    agents = Agent.objects.filter(tenant=tenant_id, removed_at=None).values_list("id", "name", "policy")
    stored: dict[int | None, tuple[str, Any]] = {id: (name, policy) for id, name, policy in agents}
    for policy in TenantPolicy.objects.filter(tenant=tenant_id).values_list("policy", flat=True):
        stored[None] = "", policy
    involved: set[int | None] = set()
    for id, (_, policy) in stored.items():
        if (subagents := policy.get("subagents", {})).get("child_humans") == "never":
            involved |= {id, *subagents["allowed_agents"]}
    parsed = {id: (name, Policy.model_validate(policy)) for id, (name, policy) in stored.items() if id in involved}
    asking = {id for id, (_, policy) in parsed.items() if policy.asks}
    in_conflict: set[int | None] = set()
    for id, (_, policy) in parsed.items():
        if policy.subagents.child_humans == "never" and (children := asking & {*policy.subagents.allowed_agents}):
            in_conflict |= {id, *children}
    return {id: each for id, each in parsed.items() if id in in_conflict}


def require_answerable_among(policies: Policies, changed_id: int | None, at: str) -> None:
    """Raises Invalid if the changed policy, as a parent's or a child's, makes an `ask` rule unanswerable."""
    for parent_id, (parent, policy) in policies.items():
        if policy.subagents.child_humans == "never":
            for child_id in policies.keys() & policy.subagents.allowed_agents:
                child, child_policy = policies[child_id]
                if child_policy.asks and changed_id in (parent_id, child_id):
                    whose = "the tenant" if parent_id is None else f"'{parent}'"
                    raise Invalid.field(
                        at + ("subagents.child_humans" if changed_id == parent_id else "rules"),
                        f"The policy of {whose} allows '{child}' with child_humans: never, so nobody could answer the "
                        f"`ask` rules of '{child}'. Make those `deny`, or change the policy of {whose}.",
                    )
