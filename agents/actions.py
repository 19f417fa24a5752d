"""Creating, changing, removing and finding a tenant's agents."""

from collections.abc import Mapping
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from handrail_server.agents.definition import Definition
from handrail_server.agents.models import Agent, AgentVersion
from handrail_server.agents.policies.checks import require_answerable_asks, require_rule_limit
from handrail_server.agents.serializers import WrittenAgent, parse_agent, with_agent_ids, with_agent_names
from handrail_server.policies.schema import Policy, WrittenPolicy
from handrail_server.tenants import audit
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Conflict, Forbidden, Invalid, NotFound
from handrail_server.tenants.base.lookup import get_by_id
from handrail_server.tenants.base.schemas import changed_keys
from handrail_server.tenants.models import Role, Tenant
from handrail_server.tenants.roles import Actor, Permission


class VersionConflict(Conflict):
    """Someone saved a newer version than the one that a change began from."""

    def __init__(self, newest: AgentVersion) -> None:
        super().__init__(f"{newest.saved_by} saved version {newest.number} in the meantime.")
        self.version = newest.number
        self.definition = Definition.model_validate(newest.definition)


def create_agent(actor: Actor, data: dict[str, Any]) -> Agent:
    """`data` is a definition with an optional `policy`, whose allowlist may name the new agent itself."""
    data, sent = _take_workers_policy(actor, data)
    new = parse_agent(data)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        ids = {name: id for id, name in agent_names(actor.tenant).items()}
        _require_free(new.name, ids)
        agent = Agent.objects.create(
            tenant=actor.tenant, name=new.name, definition=new.definition(), by_worker=actor.role is Role.WORKER
        )
        agent.policy = with_agent_ids(new.policy, {**ids, new.name: agent.id}).model_dump(mode="json")
        agent.save(update_fields=["policy"])
        require_answerable_asks(agent)
        _keep_version(actor, agent)
        audit.record(actor, "agent.create", f"agent:{agent.id}", name=agent.name, policy=new.policy.model_dump())
        keep_workers_policy(actor, agent, sent)
    return agent


def update_agent(actor: Actor, id: int, data: dict[str, Any], seen_version: int | None = None) -> Agent:
    """Change only the keys given, also inside `model_settings`, `retry` and `policy`; null clears a setting.

    A changed definition makes a new version. The policy stands apart from versions, and is in force at once.
    With `seen_version`, the change is refused unless that is still the latest.
    """
    data, sent = _take_workers_policy(actor, data)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        agent = get_agent(actor.tenant, id)
        if actor.role is Role.WORKER and not agent.by_worker:
            raise Forbidden(f"The worker role can't change '{agent.name}', which no worker created.")
        if seen_version not in (None, agent.version):
            raise VersionConflict(get_version(agent, agent.version))
        names = agent_names(actor.tenant)
        ids = {name: id for id, name in names.items()}
        old = as_written(agent, names)
        new = parse_agent(data, old)
        if new.name != old.name:
            actor.require(Permission.ADMINISTER)
            _require_free(new.name, ids)
        if changed := changed_keys(old.definition(), new.definition()):
            agent.name, agent.definition, agent.version = new.name, new.definition(), agent.version + 1
            agent.save()
            _keep_version(actor, agent)
            audit.record(actor, "agent.update", f"agent:{id}", name=agent.name, version=agent.version, changed=changed)
        if set_policy(actor, agent, new.policy, names):
            require_answerable_asks(agent)
        keep_workers_policy(actor, agent, sent)
    return agent


def set_policy(actor: Actor, agent: Agent, new: WrittenPolicy, names: Mapping[int, str]) -> bool:
    """Whether that changed it. The caller holds the tenant's lock, and checks the policies against each other."""
    # During a rename an allowlist may call this agent by either name.
    ids = {name: id for id, name in names.items()} | {agent.name: agent.id}
    old, policy = with_agent_names(Policy.model_validate(agent.policy), names), with_agent_ids(new, ids)
    if not changed_keys(with_agent_ids(old, ids).model_dump(), policy.model_dump()):
        return False
    agent.policy = policy.model_dump(mode="json")
    agent.save()
    was, now = old.model_dump(), new.model_dump()
    audit.record(actor, "policy.update", f"agent:{agent.id}", name=agent.name, policy=now, was=was)
    return True


def roll_back_agent(actor: Actor, id: int, number: int, seen_version: int | None = None) -> Agent:
    """Save an earlier version's definition as a new version. The policy stays as it is."""
    actor.require(Permission.ADMINISTER)
    # Read through the schema, so that a setting which is newer than that version goes back to its default.
    earlier = Definition.model_validate(get_version(get_agent(actor.tenant, id), number).definition)
    return update_agent(actor, id, earlier.model_dump(mode="json"), seen_version)


def remove_agent(actor: Actor, id: int) -> None:
    """The row stays, so that its runs and versions can still be read. Its name is free again."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        agent = get_agent(actor.tenant, id)
        agent.removed_at = timezone.now()
        agent.save()
        audit.record(actor, "agent.remove", f"agent:{id}", name=agent.name)


def get_agent(tenant: Tenant, id: int, include_removed: bool = False) -> Agent:
    return get_by_id(
        Agent.objects.all() if include_removed else Agent.objects.filter(removed_at=None), tenant, id, "agent"
    )


def list_agents(tenant: Tenant) -> QuerySet[Agent]:
    return Agent.objects.filter(tenant=tenant, removed_at=None).order_by("name")


def list_versions(tenant: Tenant, id: int) -> QuerySet[AgentVersion]:
    """Newest first. A removed agent's too, since its runs name them."""
    return get_agent(tenant, id, include_removed=True).versions.order_by("-number")


def get_version(agent: Agent, number: int) -> AgentVersion:
    if not 1 <= number <= agent.version:
        raise NotFound("This agent has no version with that number.")
    return agent.versions.get(number=number)


def agent_names(tenant: Tenant) -> dict[int, str]:
    return dict(list_agents(tenant).values_list("id", "name"))


def as_written(agent: Agent, names: Mapping[int, str]) -> WrittenAgent:
    """`names` is `agent_names(tenant)`, passed in so that a list of agents costs one query for them."""
    policy = with_agent_names(Policy.model_validate(agent.policy), names)
    return WrittenAgent.model_validate({**agent.definition, "policy": policy})


def _take_workers_policy(actor: Actor, data: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """A worker's `policy` never reaches the admin's. Returns the rest of the data, and that policy."""
    if actor.role is not Role.WORKER:
        actor.require(Permission.ADMINISTER)
        return data, None
    if (sent := data.get("policy")) is not None:
        parse_agent({"name": "any", "policy": sent})
    return {key: value for key, value in data.items() if key != "policy"}, sent


def keep_workers_policy(actor: Actor, agent: Agent, sent: dict[str, Any] | None) -> None:
    if sent is not None and sent != agent.worker_policy:
        audit.record(
            actor, "policy.update", f"agent:{agent.id}", name=agent.name, worker_policy=sent, was=agent.worker_policy
        )
        agent.worker_policy = sent
        agent.save()
        if sent.get("rules"):
            require_rule_limit(agent.tenant_id, at="policy.")


def _require_free(name: str, ids: Mapping[str, int]) -> None:
    if name in ids:
        raise Invalid.field("name", f"an agent is already called '{name}'. Choose another name, or change that agent.")


def _keep_version(actor: Actor, agent: Agent) -> None:
    AgentVersion.objects.create(agent=agent, number=agent.version, definition=agent.definition, saved_by=actor.name)
