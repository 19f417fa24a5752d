"""Making a tenant's set-up what a document says, all or nothing. What the document doesn't name is left alone.

A transaction holds SQLite's only write lock, so the transactions here only write. The document is read before them, and
the differences and the warnings are worked out after a rehearsal that is rolled back.
"""

import base64
import binascii
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.db import transaction
from pydantic import BaseModel

from handrail_server.agents import actions
from handrail_server.agents.files import subagents
from handrail_server.agents.files.bulk_agents import AgentEntry, AgentWriter
from handrail_server.agents.files.diff import DROPPED_LIMIT_WARNING, TENANT, Change, Kind, changes_between
from handrail_server.agents.files.export import TenantSnapshot, build_document, stored_skills
from handrail_server.agents.files.schema import LISTS, WorkersPart, WrittenSkill
from handrail_server.agents.lint import BuiltInTool, Linter, limit_warnings
from handrail_server.agents.policies import checks, tenant_policy
from handrail_server.agents.serializers import parse_agent, parse_policy, with_agent_names
from handrail_server.agents.skills import actions as skill_actions
from handrail_server.agents.skills import sources as skill_sources
from handrail_server.agents.skills.folder import SkillFolder
from handrail_server.policies.schema import OPEN_POLICY, WrittenPolicy
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Conflict, Invalid, TooLarge
from handrail_server.tenants.base.schemas import parse, suggest
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.vault import vault_models
from handrail_server.tenants.vault.schema import WrittenModel, parse_model

_KEYS = ("policy", *LISTS)
_PROVIDERS = {"google": ("google", "google-gla"), "openai": ("openai", "openai-chat", "openai-responses")}
"""What pydantic-ai's model names begin with."""


class Applied(BaseModel):
    dry_run: bool
    changes: list[Change]
    warnings: list[str]


def apply_document(
    actor: Actor, document: dict[str, Any], built_ins: Mapping[str, BuiltInTool], *, dry_run: bool = False
) -> Applied:
    return ApplyPlan(actor, document, built_ins, dry_run=dry_run).finish()


class ApplyPlan:
    """Does it all and rolls it back, so a dry run has exactly the refusals and warnings of a real one."""

    def __init__(
        self, actor: Actor, document: dict[str, Any], built_ins: Mapping[str, BuiltInTool], *, dry_run: bool
    ) -> None:
        actor.require(Permission.ADMINISTER)
        self._tenant, self._built_ins, self._dry_run = actor.tenant, built_ins, dry_run
        self._work = _Application(actor, document)
        self._new_skills = {
            folder.name: [(file.path, file.content) for file in folder.files] for folder in self._work.skills.values()
        }
        self._old_skills = stored_skills(self._tenant, self._new_skills)
        with transaction.atomic():
            self._before = self._save()
            after = TenantSnapshot.take(self._tenant)
            transaction.set_rollback(True)
        self._outcome = self._describe(self._before, after)

    def finish(self) -> Applied:
        """Saves it, unless it is a dry run or changes nothing."""
        if self._dry_run or all(change.action == "unchanged" for change in self._outcome.changes):
            return self._outcome
        with transaction.atomic():
            if (before := self._save()) == self._before:
                return self._outcome
            after = TenantSnapshot.take(self._tenant)
        return self._describe(before, after)  # Someone changed the set-up after the rehearsal.

    def _save(self) -> TenantSnapshot:
        """Returns what was there before."""
        pubsub.lock_config(self._tenant.id)
        before = TenantSnapshot.take(self._tenant)
        self._work.save()
        return before

    def _describe(self, before: TenantSnapshot, after: TenantSnapshot) -> Applied:
        old, new = build_document(before, self._old_skills), build_document(after, self._new_skills)
        changes = changes_between(old, new, self._work.named)
        warnings = [
            *_lifted_limits(before.policy, after.policy),
            *self._work.warnings,
            *limit_warnings(self._lint(after)),
        ]
        return Applied(dry_run=self._dry_run, changes=changes, warnings=warnings)

    def _lint(self, after: TenantSnapshot) -> Iterator[str]:
        linter, named = Linter(self._tenant.id, self._built_ins, new_skills=self._new_skills), self._work.named
        if ("policy", TENANT) in named:
            yield from linter.policy_warnings(after.policy)
        agents = [agent for agent in after.agents if ("agent", agent.name) in named]
        for agent in agents:
            yield from (f"'{agent.name}': {warning}" for warning in linter.each_agent_warning(agent))
        known_models = {None, *(model.name for model in after.models)}
        for agent in agents:
            if (model := agent.definition["model"]) not in known_models and not agent.by_worker:
                yield f"'{agent.name}': the model '{model}' is not in the vault, so it needs a worker."


def _lifted_limits(before: WrittenPolicy, after: WrittenPolicy) -> list[str]:
    """A document's policy replaces all of the tenant's, even a limit that its author never saw."""
    old, new = (policy.limits.model_dump(mode="json", exclude_none=True) for policy in (before, after))
    if not (lifted := ", ".join(f"{name}: {value}" for name, value in old.items() if name not in new)):
        return []
    kept = ", ".join(f"{name}: {value}" for name, value in (old | new | {"on_limit": old["on_limit"]}).items())
    return [f"{DROPPED_LIMIT_WARNING} ({lifted}), which its `policy` leaves out. To keep it, add `limits: {{{kept}}}`."]


class _Application:
    """Making one reads and checks the document. `save` writes it, and may be called again after a rollback."""

    def __init__(self, actor: Actor, document: dict[str, Any]) -> None:
        self.named: dict[tuple[Kind, str], str] = {}
        """Each with its place in the document."""
        self.warnings: list[str] = []
        self._actor, self._tenant, self._document = actor, actor.tenant, document
        self._faults: dict[str, list[str]] = {}
        count = sum(len(entries) for key in LISTS if isinstance(entries := document.get(key), list))
        if count > settings.LIMITS.apply_entries:
            limit = settings.LIMITS.describe("apply_entries")
            raise TooLarge(f"There are {count:,} agents, models and skills, and {limit}. Apply them in parts.")
        for key in (key for key in document if key not in _KEYS and not key.startswith(("x-", "$schema"))):
            if "subagents" in document:  # Such a file may hold the rest of its program's settings.
                self.warnings.append(f"{key[:100]} has no meaning here.")
            else:
                self._faults[key[:100]] = [f"unknown key. {suggest(key, _KEYS)}"]
        self._models = self._read_models()
        self.skills = self._read_skills()
        self._agents = self._read_agents()
        self._policy = self._read_policy()
        sent = [entry.worker.policy for entry in self._agents if entry.worker]
        checks.require_rule_limit_in([*sent, *(entry.policy for entry in self._agents)], at="")
        stored = {agent.name: agent for agent in actions.list_agents(self._tenant)}
        for entry in self._agents:
            if entry.name in stored:
                entry.compare_with(stored[entry.name])

    def _read_models(self) -> dict[str, WrittenModel]:
        models: dict[str, WrittenModel] = {}
        for at, entry in self._entries("models"):
            with self._faults_under(at):
                model = parse_model(entry)
                self._name("model", model.name, at)
                if model.default and (default := next((each.name for each in models.values() if each.default), None)):
                    raise Invalid.field("default", f"'{default}' is the default already, and there can be only one")
                models[at] = model
        return models

    def _read_skills(self) -> dict[str, SkillFolder]:
        folders = {}
        for at, entry in self._entries("skills"):
            with self._faults_under(at):
                folder = _folder(entry)
                self._name("skill", folder.name, at)
                folders[at] = folder
        return folders

    def _read_agents(self) -> list[AgentEntry]:
        agents = []
        for at, entry in self._entries("agents"):
            with self._faults_under(at):
                agents.append(self._read_agent(at, entry))
        models = {model.name: model for model in map(vault_models.as_written, vault_models.list_models(self._tenant))}
        by_provider = {
            f"{prefix}:{model.model_id}": name
            for name, model in sorted((models | {model.name: model for model in self._models.values()}).items())
            for prefix in _PROVIDERS.get(model.provider, (model.provider,))
        }
        for at, entry in self._entries("subagents"):
            with self._faults_under(at):
                converted, warnings = subagents.as_agent(entry, by_provider)
                self.warnings += warnings
                try:
                    agents.append(self._read_agent(at, converted))
                except Invalid as invalid:
                    raise subagents.with_subagent_keys(invalid) from None
        return agents

    def _read_agent(self, at: str, entry: dict[str, Any]) -> AgentEntry:
        written, worker = parse_agent({key: value for key, value in entry.items() if key != "worker"}), None
        self._name("agent", written.name, at)
        if entry.get("worker") is not None:
            with self._faults_under(f"{at}.worker"):
                part = parse(WorkersPart, entry["worker"])
                parse_agent({"name": written.name, "policy": part.policy})
                worker = part
        return AgentEntry(at, written, entry.get("policy") is not None, worker)

    def _read_policy(self) -> WrittenPolicy | None:
        if (given := self._document.get("policy")) is not None:
            self.named["policy", TENANT] = "policy"
            with self._faults_under("policy"):
                if not isinstance(given, dict):
                    raise Invalid.field("body", "Input should be an object")
                return parse_policy(given, with_agent_names(OPEN_POLICY, {}))
        return None

    def save(self) -> None:
        """The caller holds the tenant's lock, and rolls back if this raises."""
        self._save_models()
        for at, folder in self.skills.items():
            with self._faults_under(at):
                skill_actions.save_skill(self._actor, folder)
        # An allowlist may name any agent of the document, so with one of them unread it can't be judged.
        if not any(key.startswith(("agents", "subagents")) for key in self._faults):
            self._save_agents_and_policies()
        if self._faults:
            raise Invalid(self._faults)

    def _save_models(self) -> None:
        ids = dict(vault_models.list_models(self._tenant).values_list("name", "id"))
        for at, model in self._models.items():
            with self._faults_under(at):
                whole = model.model_dump(mode="json")
                if model.name in ids:
                    vault_models.update_model(self._actor, ids[model.name], whole)
                else:
                    vault_models.create_model(self._actor, whole)

    def _save_agents_and_policies(self) -> None:
        writer = AgentWriter(self._actor, actions.list_agents(self._tenant))
        writer.create_missing(self._agents)
        for entry in self._agents:
            with self._faults_under(entry.at):
                writer.change(entry)
        writer.flush()
        if self._policy:
            with self._faults_under("policy"):
                tenant_policy.update_tenant_policy(self._actor, self._policy.model_dump(mode="json"))
        # Only the end state must hold together: on the way, a parent may have changed and its child not yet.
        policies = checks.find_unanswerable_asks(self._tenant.id)
        for entry in self._agents:
            if entry.policy and (id := writer.agents[entry.name].id) in policies:
                with self._faults_under(entry.at):
                    checks.require_answerable_among(policies, id, at="policy.")
        if any(entry.worker or (entry.policy and entry.policy["rules"]) for entry in self._agents):
            checks.require_rule_limit(self._tenant.id, at="")

    def _entries(self, key: str) -> Iterator[tuple[str, dict[str, Any]]]:
        entries = self._document.get(key)
        if not isinstance(entries, list | None):
            self._faults[key] = ["Input should be a list"]
            return
        for number, entry in enumerate(entries or ()):
            if isinstance(entry, dict):
                yield f"{key}.{number}", entry
            else:
                self._faults[f"{key}.{number}"] = ["Input should be an object, with lines of `key: value`"]

    def _name(self, kind: Kind, name: str, at: str) -> None:
        if self.named.setdefault((kind, name), at) != at:
            raise Invalid.field("name", f"the {kind} '{name}' is there twice. Keep only one.")

    @contextmanager
    def _faults_under(self, at: str) -> Iterator[None]:
        """Notes a refusal and goes on, so that one try shows them all."""
        try:
            yield
        except Invalid as invalid:
            self._faults |= {at if key == "body" else f"{at}.{key}": texts for key, texts in invalid.fields.items()}
        except (Conflict, TooLarge) as refusal:
            self._faults[at] = [refusal.message]


def _folder(entry: dict[str, Any]) -> SkillFolder:
    if "path" in entry:
        raise Invalid.field("path", "must stand alone, and only `handrail apply` reads it. Otherwise give `files`.")
    skill = parse(WrittenSkill, entry)
    try:
        files = [
            (path, content.encode() if isinstance(content, str) else base64.b64decode(content.base64, validate=True))
            for path, content in skill.files.items()
        ]
    except (binascii.Error, ValueError):
        raise Invalid.field("files", "a `base64` is not valid Base64") from None
    if (folder := skill_sources.from_files(files)).name != (skill.name or folder.name):
        raise Invalid.field("name", f"differs from the name in SKILL.md, '{folder.name}'")
    return folder
