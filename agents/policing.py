"""The tenant's own policy, and what must hold between policies."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from django.conf import settings
from django.db import transaction

from handrail_server.agents import norns
from handrail_server.agents.models import Agent, TenantPolicy
from handrail_server.agents.written import read_policy, with_ids, with_names
from handrail_server.policies.schema import NEW_TENANTS, OPEN, Layer, Policy, WrittenPolicy
from handrail_server.tenants import audit, hints
from handrail_server.tenants.models import Tenant
from handrail_server.tenants.refusals import Invalid
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.strict import changed_keys, overlay

Policies = dict[int | None, tuple[str, Policy]]
"""Each agent's name and policy by its id, and the tenant's policy under None."""


def layers_of(agent: Agent, agent_ids: Mapping[str, int]) -> tuple[Layer, ...]:
    """The admin's policy for an agent, and those that came with it from a worker."""
    layers = [Layer(f"agent:{agent.name}", Policy.model_validate(agent.policy))]
    for sent in (agent.worker_policy, norns.policy_in(agent.definition.get("model_config"))):
        if sent:
            # A worker may name agents that it has yet to register, so its allowlist is matched by name, each time.
            written = WrittenPolicy.model_validate(overlay(OPEN, sent))
            allowed = [agent_ids[name] for name in written.subagents.allowed_agents if name in agent_ids]
            policy = Policy.model_validate(overlay(written, {"subagents": {"allowed_agents": allowed}}))
            layers.append(Layer(f"worker:{agent.name}", policy, by_admin=False))
    return tuple(layers)


def give_first_policy(tenant: Tenant, **_: Any) -> None:
    TenantPolicy.objects.create(tenant=tenant, policy=NEW_TENANTS.model_dump(mode="json"))


def stored_tenant_policy(tenant_id: int) -> Policy:
    row = TenantPolicy.objects.filter(tenant=tenant_id).first()
    return Policy.model_validate(row.policy) if row else OPEN


def get_tenant_policy(tenant: Tenant) -> WrittenPolicy:
    return with_names(stored_tenant_policy(tenant.id), _names(tenant))


def update_tenant_policy(actor: Actor, data: dict[str, Any]) -> WrittenPolicy:
    """Change only the keys given. It binds every agent of the tenant, beside the agent's own policy."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        old = get_tenant_policy(actor.tenant)
        new = read_policy(data, old)
        if changed_keys(old.model_dump(), new.model_dump()):
            stored = with_ids(new, {name: id for id, name in _names(actor.tenant).items()}, at="")
            TenantPolicy.objects.update_or_create(
                tenant=actor.tenant, defaults={"policy": stored.model_dump(mode="json")}
            )
            audit.record(
                actor, "policy.update", f"tenant:{actor.tenant.id}", policy=new.model_dump(), was=old.model_dump()
            )
            require_answerable_among(with_unanswerable_asks(actor.tenant.id), None, at="")
            if new.rules and new.rules != old.rules:
                require_few_rules(actor.tenant.id, at="")
    return new


def require_answerable_asks(agent: Agent) -> None:
    """Refuse a policy under which a listed child's `ask` rule could only ever fail. Call it after the save."""
    require_answerable_among(with_unanswerable_asks(agent.tenant_id), agent.id, at="policy.")
    if agent.policy.get("rules"):
        require_few_rules(agent.tenant_id, at="policy.")


def require_few_rules(tenant_id: int, at: str) -> None:
    """The writer reads all of a tenant's policies whenever its configuration changes. Call it after the save."""
    pairs = Agent.objects.filter(tenant=tenant_id, removed_at=None).values_list("policy", "worker_policy")
    tenants = TenantPolicy.objects.filter(tenant=tenant_id).values_list("policy", flat=True)
    require_few_rules_in(itertools.chain(tenants, *pairs), at)


def require_few_rules_in(policies: Iterable[Mapping[str, Any] | None], at: str) -> None:
    rules = [rule for policy in policies if policy for rule in policy.get("rules", ())]
    if (count := len(rules) + sum(len(rule.get("when", ())) for rule in rules)) > settings.LIMITS.rules_per_tenant:
        raise Invalid.field(
            f"{at}rules",
            f"The tenant would have {count:,} rules and conditions, and {settings.LIMITS.named('rules_per_tenant')}. "
            "Rules that many agents share can go into the tenant's policy.",
        )


def with_unanswerable_asks(tenant_id: int) -> Policies:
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


def _names(tenant: Tenant) -> dict[int, str]:
    return dict(Agent.objects.filter(tenant=tenant, removed_at=None).values_list("id", "name"))
