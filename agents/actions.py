"""Creating, changing, removing and finding a tenant's agents."""

from collections.abc import Mapping, Sequence
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from handrail_server.agents.definition import Definition
from handrail_server.agents.editor import AgentEditor
from handrail_server.agents.models import Agent, AgentVersion
from handrail_server.agents.policies.checks import find_unanswerable_asks, require_answerable_among, require_rule_limit
from handrail_server.agents.serializers import (
    WrittenAgent,
    parse_agent,
    validate_worker_policy,
    with_agent_ids,
    with_agent_names,
)
from handrail_server.policies.schema import Policy
from handrail_server.tenants import audit
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Conflict, Forbidden, Invalid, NotFound
from handrail_server.tenants.base.lookup import get_by_id
from handrail_server.tenants.base.schemas import changed_keys
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.models import Role, Tenant
from handrail_server.tenants.roles import Actor, Permission


class VersionConflict(Conflict):
    """Someone else saved a new version of the agent while this change was being made."""

    def __init__(self, newest: AgentVersion) -> None:
        super().__init__(f"{newest.saved_by} saved version {newest.number} in the meantime.")
        self.version = newest.number
        self.definition = Definition.model_validate(newest.definition)


def create_agent(actor: Actor, data: dict[str, Any]) -> Agent:
    """Creates an agent from a definition with an optional `policy`, whose allowlist may name the new agent itself."""
    data, worker_policy = _split_off_worker_policy(actor, data)
    new = parse_agent(data)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        ids = {name: id for id, name in agent_names(actor.tenant).items()}
        _require_unused_name(new.name, ids)
        agent = Agent.objects.create(
            tenant=actor.tenant, name=new.name, definition=new.definition(), by_worker=actor.role is Role.WORKER
        )
        policy = with_agent_ids(new.policy, {**ids, new.name: agent.id})
        editor = AgentEditor(actor)
        editor.finish_creating(agent, policy.model_dump(mode="json"), new.policy.model_dump())
        worker_policy_changed = editor.set_worker_policy(agent, worker_policy)
        editor.save()
        _check_saved_policies(agent, policy_changed=True, worker_policy_changed=worker_policy_changed)
    return agent


def update_agent(actor: Actor, id: int, data: dict[str, Any], seen_version: int | None = None) -> Agent:
    """Changes only the given keys, also inside `model_settings`, `retry` and `policy`. A null clears a setting.

    A changed definition becomes a new version. The policy has no versions, and a change to it applies at once.
    Raises VersionConflict if `seen_version` is given and is no longer the latest version.
    """
    data, worker_policy = _split_off_worker_policy(actor, data)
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
            _require_unused_name(new.name, ids)
            ids[new.name] = agent.id  # During a rename, the allowlist may use the old name or the new one.
        editor = AgentEditor(actor)
        if changed := changed_keys(old.definition(), new.definition()):
            editor.set_definition(agent, new.definition(), changed)
        policy = with_agent_ids(new.policy, ids)
        if policy_changed := bool(changed_keys(with_agent_ids(old.policy, ids).model_dump(), policy.model_dump())):
            editor.set_policy(agent, policy.model_dump(mode="json"), new.policy.model_dump(), old.policy.model_dump())
        worker_policy_changed = editor.set_worker_policy(agent, worker_policy)
        editor.save()
        _check_saved_policies(agent, policy_changed=policy_changed, worker_policy_changed=worker_policy_changed)
    return agent


def roll_back_agent(actor: Actor, id: int, number: int, seen_version: int | None = None) -> Agent:
    """Saves an earlier version's definition as a new version. The policy is not changed."""
    actor.require(Permission.ADMINISTER)
    # Parsing gives settings that are newer than that version their defaults, so they are reset too.
    earlier = Definition.model_validate(get_version(get_agent(actor.tenant, id), number).definition)
    return update_agent(actor, id, earlier.model_dump(mode="json"), seen_version)


def remove_agent(actor: Actor, id: int) -> None:
    """Marks the agent as removed, which frees its name. The row stays, so its runs and versions can be read."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        pubsub.config_changed(actor.tenant.id)
        agent = get_agent(actor.tenant, id)
        agent.removed_at = timezone.now()
        agent.save()
        audit.record(actor, "agent.remove", f"agent:{id}", name=agent.name)
        api_keys.revoke_keys_bound_to(actor, id)


def get_agent(tenant: Tenant, id: int, include_removed: bool = False) -> Agent:
    agents = Agent.objects.all() if include_removed else Agent.objects.filter(removed_at=None)
    return get_by_id(agents, tenant, id, "agent")


def list_agents(tenant: Tenant) -> QuerySet[Agent]:
    return Agent.objects.filter(tenant=tenant, removed_at=None).order_by("name")


def list_versions(tenant: Tenant, id: int) -> QuerySet[AgentVersion]:
    """The agent's versions, newest first. This works for a removed agent too, since its runs refer to them."""
    return get_agent(tenant, id, include_removed=True).versions.order_by("-number")


def get_version(agent: Agent, number: int) -> AgentVersion:
    if not 1 <= number <= agent.version:
        raise NotFound("This agent has no version with that number.")
    return agent.versions.get(number=number)


def changes_by_version(agent: Agent, versions: Sequence[AgentVersion]) -> dict[int, list[str]]:
    """For each of these versions, by number, the keys that differ from the version before it."""
    numbers = {row.number for row in versions}
    rows = [*versions, *agent.versions.filter(number__in={number - 1 for number in numbers} - numbers)]
    # Parsing gives newer settings their defaults, so that an upgrade doesn't look like a change.
    parsed = {row.number: Definition.model_validate(row.definition).model_dump(mode="json") for row in rows}
    return {number: changed_keys(parsed[number - 1], parsed[number]) if number > 1 else [] for number in numbers}


def agent_names(tenant: Tenant) -> dict[int, str]:
    """The name of each agent that has not been removed, by id."""
    return dict(list_agents(tenant).values_list("id", "name"))


def as_written(agent: Agent, names: Mapping[int, str]) -> WrittenAgent:
    """The agent as users read and write it.

    `names` is `agent_names(tenant)`. The caller passes it in, so that a list of agents needs that query only once.
    """
    policy = with_agent_names(Policy.model_validate(agent.policy), names)
    return WrittenAgent.model_validate({**agent.definition, "policy": policy})


def _split_off_worker_policy(actor: Actor, data: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any] | None]:
    """Checks that the actor may save agents. Returns the data, and separately the `policy` if a worker sent one.

    A worker's policy is stored apart from the admin's, so that a worker can never loosen the admin's.
    """
    if actor.role is not Role.WORKER:
        actor.require(Permission.ADMINISTER)
        return data, None
    validate_worker_policy(data.get("policy"))
    return {key: value for key, value in data.items() if key != "policy"}, data.get("policy")


def _check_saved_policies(agent: Agent, *, policy_changed: bool, worker_policy_changed: bool) -> None:
    """Checks the agent's changed policies together with the tenant's other policies."""
    if policy_changed:
        require_answerable_among(find_unanswerable_asks(agent.tenant_id), agent.id, at="policy.")
    changed = (agent.policy if policy_changed else {}, agent.worker_policy if worker_policy_changed else {})
    if any(policy.get("rules") for policy in changed):
        require_rule_limit(agent.tenant_id, at="policy.")


def _require_unused_name(name: str, ids: Mapping[str, int]) -> None:
    if name in ids:
        raise Invalid.field("name", f"an agent is already called '{name}'. Choose another name, or change that agent.")
