"""Saves many agents with a few statements, since a transaction holds SQLite's only write lock.

The outcome is that of `agents.actions` for each agent: the same versions and the same audit entries.
"""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from handrail_server.agents.definition import Definition
from handrail_server.agents.files.schema import WorkersPart
from handrail_server.agents.models import Agent, AgentVersion
from handrail_server.agents.serializers import WrittenAgent, with_agent_ids
from handrail_server.policies.schema import Policy, WrittenPolicy
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.schemas import changed_keys
from handrail_server.tenants.models import AuditEntry
from handrail_server.tenants.roles import Actor

_COLUMNS = ["version", "definition", "policy", "by_worker", "worker_policy", "updated_at"]
_DEFAULT_POLICY = Policy().model_dump(mode="json")


class Comparison(NamedTuple):
    """Of an entry with the stored agent of its name."""

    updated_at: datetime
    """The agent's. The comparison holds as long as that stays."""
    changed_settings: list[str]
    old_policy: dict[str, Any]
    policy_differs: bool
    """Apart from its allowlist, which holds ids and so is compared under the lock."""


class AgentEntry:
    """An agent of a document, read and checked."""

    def __init__(self, at: str, agent: WrittenAgent, has_policy: bool, worker: WorkersPart | None) -> None:
        self.at, self.name, self.definition, self.worker = at, agent.name, agent.definition(), worker
        self.subagents = agent.policy.subagents
        self.policy = agent.policy.model_dump(mode="json") if has_policy else None
        """None leaves the stored one as it is."""
        self._comparison: Comparison | None = None

    def compare_with(self, agent: Agent) -> Comparison:
        """Slow, and therefore remembered. Call it once before the transaction."""
        if self._comparison is None or self._comparison.updated_at != agent.updated_at:
            # An earlier release may have stored fewer settings, so the stored ones are read through the schema.
            settings = Definition.model_validate(agent.definition).model_dump(mode="json")
            policy = Policy.model_validate(agent.policy).model_dump(mode="json")
            differs = self.policy and changed_keys(_with_allowlist(policy, []), _with_allowlist(self.policy, []))
            changed = changed_keys(settings, self.definition)
            self._comparison = Comparison(agent.updated_at, changed, policy, bool(differs))
        return self._comparison


def _with_allowlist(policy: dict[str, Any], allowed: Sequence[int | str]) -> dict[str, Any]:
    return policy | {"subagents": policy["subagents"] | {"allowed_agents": allowed}}


class AgentWriter:
    """The caller holds the tenant's lock. Call `create_missing`, then `change` for each entry, then `flush`."""

    def __init__(self, actor: Actor, stored: Iterable[Agent]) -> None:
        self._actor = actor
        self.agents = {agent.name: agent for agent in stored}
        self._ids: dict[str, int] = {}
        self._names: dict[int, str] = {}
        self._created: set[str] = set()
        self._changed: dict[int, Agent] = {}
        self._versions: list[AgentVersion] = []
        self._audit: list[AuditEntry] = []

    def create_missing(self, entries: Sequence[AgentEntry]) -> None:
        """First of all, since an allowlist may name any agent of the document, and holds ids."""
        new = Agent.objects.bulk_create(
            Agent(
                tenant_id=self._actor.tenant.id,
                name=entry.name,
                definition=entry.definition,
                policy=_with_allowlist(entry.policy or _DEFAULT_POLICY, []),
            )
            for entry in entries
            if entry.name not in self.agents
        )
        self._created = {agent.name for agent in new}
        self.agents |= {agent.name: agent for agent in new}
        self._ids = {name: agent.id for name, agent in self.agents.items()}
        self._names = {id: name for name, id in self._ids.items()}

    def change(self, entry: AgentEntry) -> None:
        agent, allowed = self.agents[entry.name], []
        if entry.subagents.allowed_agents:
            allowed = with_agent_ids(WrittenPolicy(subagents=entry.subagents), self._ids).subagents.allowed_agents
        if entry.name not in self._created:
            self._update(agent, entry, allowed)
        else:
            self._keep_version(agent)
            self._record("agent.create", agent, policy=entry.policy or _DEFAULT_POLICY)
            if entry.policy and allowed:
                agent.policy = _with_allowlist(entry.policy, allowed)
                self._changed[agent.id] = agent
        if entry.worker:
            self._hand_to_workers(agent, entry.worker.policy)

    def flush(self) -> None:
        if self._audit:
            pubsub.config_changed(self._actor.tenant.id)
        # An upsert, since `bulk_update` takes ten times as long to build its statement.
        Agent.objects.bulk_create(
            self._changed.values(), update_conflicts=True, unique_fields=["id"], update_fields=_COLUMNS
        )
        AgentVersion.objects.bulk_create(self._versions)
        AuditEntry.objects.bulk_create(self._audit)

    def _update(self, agent: Agent, entry: AgentEntry, allowed: list[int]) -> None:
        _, changed, old_policy, policy_differs = entry.compare_with(agent)
        if changed:
            agent.definition, agent.version = entry.definition, agent.version + 1
            self._changed[agent.id] = agent
            self._keep_version(agent)
            self._record("agent.update", agent, version=agent.version, changed=changed)
        were_allowed = [id for id in old_policy["subagents"]["allowed_agents"] if id in self._names]
        if entry.policy and (policy_differs or allowed != were_allowed):
            agent.policy = _with_allowlist(entry.policy, allowed)
            self._changed[agent.id] = agent
            was = _with_allowlist(old_policy, [self._names[id] for id in were_allowed])
            self._record("policy.update", agent, policy=entry.policy, was=was)

    def _hand_to_workers(self, agent: Agent, sent: dict[str, Any] | None) -> None:
        if not agent.by_worker:
            agent.by_worker = True
            self._changed[agent.id] = agent
            self._record("agent.update", agent, changed=["worker"])
        if sent is not None and sent != agent.worker_policy:
            self._record("policy.update", agent, worker_policy=sent, was=agent.worker_policy)
            agent.worker_policy = sent
            self._changed[agent.id] = agent

    def _keep_version(self, agent: Agent) -> None:
        saved_by = self._actor.name
        self._versions.append(
            AgentVersion(agent_id=agent.id, number=agent.version, definition=agent.definition, saved_by=saved_by)
        )

    def _record(self, action: str, agent: Agent, **details: Any) -> None:
        actor, target, details = self._actor, f"agent:{agent.id}", {"name": agent.name, **details}
        self._audit.append(
            AuditEntry(tenant_id=actor.tenant.id, actor=actor.name, action=action, target=target, details=details)
        )
