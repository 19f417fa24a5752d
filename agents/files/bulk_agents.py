"""Saves many agents with a few statements, since a transaction holds SQLite's only write lock.

The outcome is that of `agents.actions` for each agent: the same versions and the same audit entries.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from agents.definition import Definition
from agents.files.schema import WorkersPart
from agents.models import Agent, AgentVersion
from agents.written import with_ids, with_names
from handrail.wire import to_json
from policies.schema import Policy, WrittenPolicy
from tenants import hints
from tenants.models import AuditEntry
from tenants.roles import Actor
from tenants.strict import changed_keys

_COLUMNS = ["version", "definition", "policy", "by_worker", "worker_policy", "updated_at"]
_DEFAULT_POLICY = Policy().model_dump(mode="json")
_DEFAULT_WRITTEN = WrittenPolicy().model_dump(mode="json")


@dataclass(frozen=True)
class AgentEntry:
    """An agent of a document, read and checked."""

    at: str
    """Its place in the document."""
    definition: dict[str, Any]
    policy: WrittenPolicy | None
    """None leaves the stored one as it is."""
    worker: WorkersPart | None

    @property
    def name(self) -> str:
        return str(self.definition["name"])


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
            Agent(tenant=self._actor.tenant, name=entry.name, definition=entry.definition, policy=_DEFAULT_POLICY)
            for entry in entries
            if entry.name not in self.agents
        )
        self._created = {agent.name for agent in new}
        self.agents |= {agent.name: agent for agent in new}
        self._ids = {name: agent.id for name, agent in self.agents.items()}
        self._names = {id: name for name, id in self._ids.items()}

    def change(self, entry: AgentEntry) -> None:
        agent = self.agents[entry.name]
        is_new, written = entry.name in self._created, entry.policy.model_dump() if entry.policy else _DEFAULT_WRITTEN
        if is_new:
            self._keep_version(agent)
            self._record("agent.create", agent, policy=written)
        elif changed := _changed_settings(agent.definition, entry.definition):
            agent.definition, agent.version = entry.definition, agent.version + 1
            self._changed[agent.id] = agent
            self._keep_version(agent)
            self._record("agent.update", agent, version=agent.version, changed=changed)
        if entry.policy and (was := self._replace_policy(agent, entry.policy)) and not is_new:
            self._record("policy.update", agent, policy=written, was=was.model_dump())
        if entry.worker:
            self._hand_to_workers(agent, entry.worker.policy)

    def flush(self) -> None:
        if self._audit:
            hints.config_changed(self._actor.tenant.id)
        # An upsert, since `bulk_update` takes ten times as long to build its statement.
        Agent.objects.bulk_create(
            self._changed.values(), update_conflicts=True, unique_fields=["id"], update_fields=_COLUMNS
        )
        AgentVersion.objects.bulk_create(self._versions)
        AuditEntry.objects.bulk_create(self._audit)

    def _replace_policy(self, agent: Agent, new: WrittenPolicy) -> WrittenPolicy | None:
        """The old one, if that differed."""
        stored = with_ids(new, self._ids).model_dump(mode="json")
        if to_json(stored) == to_json(agent.policy):
            return None
        was = with_names(Policy.model_validate(agent.policy), self._names)
        if not changed_keys(with_ids(was, self._ids).model_dump(mode="json"), stored):
            return None
        agent.policy = stored
        self._changed[agent.id] = agent
        return was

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


def _changed_settings(stored: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """An earlier release may have stored fewer settings, so the stored ones are read through the schema."""
    if to_json(stored) == to_json(new):
        return []
    return changed_keys(Definition.model_validate(stored).model_dump(mode="json"), new)
