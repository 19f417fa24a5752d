import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from django.conf import settings

from handrail_server.agents.models import Agent, TenantPolicy
from handrail_server.policies.schema import Policy
from handrail_server.tenants.base.errors import Invalid

Policies = dict[int | None, tuple[str, Policy]]
"""Each agent's name and policy by its id, and the tenant's policy under None."""


def require_answerable_asks(agent: Agent) -> None:
    """Refuse a policy under which a listed child's `ask` rule could only ever fail. Call it after the save."""
    require_answerable_among(find_unanswerable_asks(agent.tenant_id), agent.id, at="policy.")
    if agent.policy.get("rules"):
        require_rule_limit(agent.tenant_id, at="policy.")


def require_rule_limit(tenant_id: int, at: str) -> None:
    """The writer reads all of a tenant's policies whenever its configuration changes. Call it after the save."""
    pairs = Agent.objects.filter(tenant=tenant_id, removed_at=None).values_list("policy", "worker_policy")
    tenants = TenantPolicy.objects.filter(tenant=tenant_id).values_list("policy", flat=True)
    require_rule_limit_in(itertools.chain(tenants, *pairs), at)


def require_rule_limit_in(policies: Iterable[Mapping[str, Any] | None], at: str) -> None:
    rules = [rule for policy in policies if policy for rule in policy.get("rules", ())]
    if (count := len(rules) + sum(len(rule.get("when", ())) for rule in rules)) > settings.LIMITS.rules_per_tenant:
        raise Invalid.field(
            f"{at}rules",
            f"The tenant would have {count:,} rules and conditions, and {settings.LIMITS.describe('rules_per_tenant')}. "
            "Rules that many agents share can go into the tenant's policy.",
        )


def find_unanswerable_asks(tenant_id: int) -> Policies:
    """Only the parents and children among which `require_answerable_among` can find fault.

    This runs under the tenant's lock, so it parses only the policies that could be among them.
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
    at_fault: set[int | None] = set()
    for id, (_, policy) in parsed.items():
        if policy.subagents.child_humans == "never" and (children := asking & {*policy.subagents.allowed_agents}):
            at_fault |= {id, *children}
    return {id: each for id, each in parsed.items() if id in at_fault}


def require_answerable_among(policies: Policies, changed_id: int | None, at: str) -> None:
    for parent_id, (parent, policy) in policies.items():
        if policy.subagents.child_humans == "never":
            for child_id in policies.keys() & policy.subagents.allowed_agents:
                child, childs_policy = policies[child_id]
                if childs_policy.asks and changed_id in (parent_id, child_id):
                    whose = "the tenant" if parent_id is None else f"'{parent}'"
                    raise Invalid.field(
                        at + ("subagents.child_humans" if changed_id == parent_id else "rules"),
                        f"The policy of {whose} allows '{child}' with child_humans: never, so nobody could answer the "
                        f"`ask` rules of '{child}'. Make those `deny`, or change the policy of {whose}.",
                    )
