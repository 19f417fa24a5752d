"""A tenant's set-up as a document. Settings that have their defaults are left out, and so is every secret."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from django.db import transaction

from handrail_server.agents import actions
from handrail_server.agents.files.reader import encode_skill_files
from handrail_server.agents.models import Agent, SkillFile
from handrail_server.agents.policies import tenant_policy
from handrail_server.agents.skills import actions as skill_actions
from handrail_server.policies.schema import OPEN_POLICY, WrittenPolicy
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.models import Tenant
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.vault import vault_models
from handrail_server.tenants.vault.schema import WrittenModel

SkillFiles = dict[str, list[tuple[str, bytes]]]
"""Each skill's paths and contents, by its name."""


@dataclass(frozen=True)
class TenantSnapshot:
    """The rows of one moment. Taking it is quick, and the slow work of showing it needs no lock."""

    policy: WrittenPolicy
    models: list[WrittenModel]
    agents: list[Agent] = field(compare=False)
    stamps: list[object]
    """They move with any change of an agent or a skill."""

    @classmethod
    def take(cls, tenant: Tenant) -> "TenantSnapshot":
        agents = list(actions.list_agents(tenant))
        return cls(
            tenant_policy.get_tenant_policy(tenant),
            [vault_models.as_written(model) for model in vault_models.list_models(tenant)],
            agents,
            [
                *((agent.id, agent.updated_at) for agent in agents),
                *skill_actions.list_skills(tenant).values_list("digest"),
            ],
        )


def export_document(actor: Actor) -> dict[str, Any]:
    actor.require(Permission.READ)
    with transaction.atomic():
        pubsub.lock_config(actor.tenant.id)
        snapshot = TenantSnapshot.take(actor.tenant)
    return build_document(snapshot, stored_skills(actor.tenant))


def stored_skills(tenant: Tenant, only: Collection[str] | None = None) -> SkillFiles:
    """They can be large, so they are read outside the lock. One statement still shows one moment."""
    rows = SkillFile.objects.filter(skill__tenant=tenant).order_by("skill__name")
    files: SkillFiles = {}
    for name, path, content in (rows if only is None else rows.filter(skill__name__in=only)).values_list(
        "skill__name", "path", "content"
    ):
        files.setdefault(name, []).append((path, bytes(content)))
    return files


def build_document(snapshot: TenantSnapshot, skill_files: SkillFiles) -> dict[str, Any]:
    names = {agent.id: agent.name for agent in snapshot.agents}
    return {
        "policy": _tenants_policy(snapshot.policy),
        "models": [model.model_dump(mode="json", exclude_defaults=True) for model in snapshot.models],
        "skills": [{"name": name, "files": encode_skill_files(sorted(files))} for name, files in skill_files.items()],
        "agents": [_agent(agent, names) for agent in snapshot.agents],
    }


def _agent(agent: Agent, names: dict[int, str]) -> dict[str, Any]:
    written = actions.as_written(agent, names)
    data = written.model_dump(mode="json", exclude_defaults=True)
    if written.is_served:  # Left out, it would mean 0.
        data.setdefault("retry", {})["max_retries"] = written.retry.max_retries
    data["policy"] = data.pop("policy", {})  # Left out, it would mean "as it is".
    if agent.by_worker:
        data["worker"] = {"policy": agent.worker_policy} if agent.worker_policy else {}
    return data


def _tenants_policy(policy: WrittenPolicy) -> dict[str, Any]:
    """Its default depth is not an agent's."""
    data = policy.model_dump(mode="json", exclude_defaults=True, exclude={"subagents": {"max_depth"}})
    if policy.subagents.max_depth != OPEN_POLICY.subagents.max_depth:
        data.setdefault("subagents", {})["max_depth"] = policy.subagents.max_depth
    return {key: value for key, value in data.items() if value}
