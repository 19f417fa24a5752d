"""Applies a document: creates or updates the policy, groups, models, skills and agents in it, either all or none.

A document is the data of an agent file. Anything that it doesn't name is left unchanged.

A transaction holds SQLite's only write lock, so the transactions here do little more than write. The document is parsed
before them. The diff and the warnings are computed after a trial save that is rolled back.
"""

import base64
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.conf import settings
from django.db import transaction
from pydantic import BaseModel

from handrail.providers import MODEL_PROVIDERS
from handrail_server.agents import actions
from handrail_server.agents.files import subagents
from handrail_server.agents.files.bulk_agents import AgentEntry, BulkAgentWriter
from handrail_server.agents.files.diff import DROPPED_LIMIT_WARNING, TENANT, Change, Kind, changes_between
from handrail_server.agents.files.export import TenantSnapshot, build_document, stored_skills
from handrail_server.agents.files.schema import LISTS, WorkersPart, WrittenSkill
from handrail_server.agents.lint import Linter, limit_warnings
from handrail_server.agents.policies import checks, group_actions, tenant_policy
from handrail_server.agents.policies.references import BuiltInTool
from handrail_server.agents.serializers import parse_agent, parse_policy, validate_worker_policy, with_agent_names
from handrail_server.agents.skills import actions as skill_actions
from handrail_server.agents.skills import sources as skill_sources
from handrail_server.agents.skills.folder import SkillFolder
from handrail_server.policies.schema import OPEN_POLICY, WrittenPolicy
from handrail_server.tenants.accounts.schema import WrittenGroup
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Conflict, Invalid, TooLarge
from handrail_server.tenants.base.schemas import parse, suggest
from handrail_server.tenants.models import Group
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.vault import vault_models
from handrail_server.tenants.vault.schema import WrittenModel, parse_model

_TOP_LEVEL_KEYS = ("policy", *LISTS)


class Applied(BaseModel):
    dry_run: bool
    changes: list[Change]
    warnings: list[str]


def apply_document(
    actor: Actor, document: dict[str, Any], built_ins: Mapping[str, BuiltInTool], *, dry_run: bool = False
) -> Applied:
    """Saves the document, or with `dry_run` only reports what would change. Raises Invalid with all its errors."""
    return ApplyPlan(actor, document, built_ins, dry_run=dry_run).finish()


class ApplyPlan:
    """A document that has been saved as a trial and rolled back. `finish` then saves it for real.

    Because of the trial, a dry run gives exactly the errors and warnings of a real one.
    """

    def __init__(
        self, actor: Actor, document: dict[str, Any], built_ins: Mapping[str, BuiltInTool], *, dry_run: bool
    ) -> None:
        actor.require(Permission.ADMINISTER)
        self._tenant, self._built_ins, self._dry_run = actor.tenant, built_ins, dry_run
        self._parsed = ParsedDocument(actor, document)
        self._new_skills = {
            folder.name: [(file.path, file.content) for file in folder.files] for folder in self._parsed.skills.values()
        }
        self._old_skills = stored_skills(self._tenant, self._new_skills)
        with transaction.atomic():
            self._before = self._save()
            after = TenantSnapshot.take(self._tenant)
            transaction.set_rollback(True)
        self._result = self._describe(self._before, after)

    def finish(self) -> Applied:
        """Saves the document, unless this is a dry run or nothing would change."""
        if self._dry_run or all(change.action == "unchanged" for change in self._result.changes):
            return self._result
        with transaction.atomic():
            if (before := self._save()) == self._before:
                return self._result
            after = TenantSnapshot.take(self._tenant)
        return self._describe(before, after)  # Someone changed the tenant after the trial save.

    def _save(self) -> TenantSnapshot:
        """Saves the document in the caller's transaction, and returns the state from before."""
        pubsub.lock_config(self._tenant.id)
        before = TenantSnapshot.take(self._tenant)
        self._parsed.save()
        return before

    def _describe(self, before: TenantSnapshot, after: TenantSnapshot) -> Applied:
        old = build_document(before, self._old_skills, with_members=True)
        new = build_document(after, self._new_skills, with_members=True)
        changes = changes_between(old, new, self._parsed.named)
        warnings = [
            *_dropped_limit_warnings(before.policy, after.policy),
            *self._parsed.warnings,
            *limit_warnings(self._lint(after)),
        ]
        return Applied(dry_run=self._dry_run, changes=changes, warnings=warnings)

    def _lint(self, after: TenantSnapshot) -> Iterator[str]:
        groups = {group.name: group.members for group in after.groups}
        linter = Linter(
            self._tenant.id, self._built_ins, new_skills=self._new_skills, models=after.models, groups=groups
        )
        named = self._parsed.named
        if ("policy", TENANT) in named:
            yield from linter.policy_warnings(after.policy)
        agents = [agent for agent in after.agents if ("agent", agent.name) in named]
        for agent in agents:
            yield from (f"'{agent.name}': {warning}" for warning in linter.each_agent_warning(agent))
        known_models = {None, *(model.name for model in after.models)}
        for agent in agents:
            if (model := agent.definition["model"]) not in known_models and not agent.by_worker:
                yield f"'{agent.name}': the model '{model}' is not in the vault, so it needs a worker."


def _dropped_limit_warnings(before: WrittenPolicy, after: WrittenPolicy) -> list[str]:
    """A document's policy replaces the tenant's whole policy, so it can drop a limit that its author never saw."""
    old, new = (policy.limits.model_dump(mode="json", exclude_none=True) for policy in (before, after))
    found = []
    if dropped := ", ".join(f"{name}: {value}" for name, value in old.items() if name not in new):
        kept = ", ".join(f"{name}: {value}" for name, value in (old | new | {"on_limit": old["on_limit"]}).items())
        found.append((dropped, f"limits: {{{kept}}}"))
    if (budget := before.user_budget).max_usd is not None and after.user_budget.max_usd is None:
        found.append(("user_budget", f"user_budget: {{max_usd: {budget.max_usd:f}, within: {budget.within}}}"))
    return [
        f"{DROPPED_LIMIT_WARNING} ({what}), which its `policy` leaves out. To keep it, add `{fix}`."
        for what, fix in found
    ]


class ParsedDocument:
    """Parses and validates a document when it is constructed. `save` can be called again after a rollback.

    Errors are collected by their place in the document, such as `agents.3.model`, and `save` raises them all together.
    """

    def __init__(self, actor: Actor, document: dict[str, Any]) -> None:
        self.named: dict[tuple[Kind, str], str] = {}
        """The kind and name of everything in the document, with its place there."""
        self.warnings: list[str] = []
        self._actor, self._tenant, self._document = actor, actor.tenant, document
        self._errors: dict[str, list[str]] = {}
        count = sum(len(entries) for key in LISTS if isinstance(entries := document.get(key), list))
        if count > settings.LIMITS.apply_entries:
            limit = settings.LIMITS.describe("apply_entries")
            raise TooLarge(f"There are {count:,} agents, models, skills and groups, and {limit}. Apply them in parts.")
        for key in (key for key in document if key not in _TOP_LEVEL_KEYS and not key.startswith(("x-", "$schema"))):
            if "subagents" in document:  # A subagents-pydantic-ai file may also hold its program's other settings.
                self.warnings.append(f"{key[:100]} has no meaning here.")
            else:
                self._errors[key[:100]] = [f"unknown key. {suggest(key, _TOP_LEVEL_KEYS)}"]
        self.groups = self._read_groups()
        self.models = self._read_models()
        self.skills = self._read_skills()
        self.agents = self._read_agents()
        self.policy = self._read_policy()
        worker_policies = [entry.worker.policy for entry in self.agents if entry.worker]
        checks.require_rule_limit_in([*worker_policies, *(entry.policy for entry in self.agents)], at="")
        # The slow comparisons are made and cached now, outside the transaction.
        stored = {agent.name: agent for agent in actions.list_agents(self._tenant)}
        for entry in self.agents:
            if entry.name in stored:
                entry.compare_with(stored[entry.name])

    def _read_groups(self) -> dict[str, WrittenGroup]:
        groups = {}
        for at, entry in self._entries("groups"):
            with self._collect_errors(at):
                group = parse(WrittenGroup, entry)
                self._claim_name("group", group.name, at)
                groups[at] = group
        return groups

    def _read_models(self) -> dict[str, WrittenModel]:
        models: dict[str, WrittenModel] = {}
        for at, entry in self._entries("models"):
            with self._collect_errors(at):
                model = parse_model(entry)
                self._claim_name("model", model.name, at)
                if model.default and (default := next((each.name for each in models.values() if each.default), None)):
                    raise Invalid.field("default", f"'{default}' is the default already, and there can be only one")
                models[at] = model
        return models

    def _read_skills(self) -> dict[str, SkillFolder]:
        folders = {}
        for at, entry in self._entries("skills"):
            with self._collect_errors(at):
                folder = _parse_skill(entry)
                self._claim_name("skill", folder.name, at)
                folders[at] = folder
        return folders

    def _read_agents(self) -> list[AgentEntry]:
        agents = []
        for at, entry in self._entries("agents"):
            with self._collect_errors(at):
                agents.append(self._read_agent(at, entry))
        model_names = self._model_names_by_pydantic_ai_name()
        for at, entry in self._entries("subagents"):
            with self._collect_errors(at):
                converted, warnings = subagents.as_agent(entry, model_names)
                self.warnings += warnings
                try:
                    agents.append(self._read_agent(at, converted))
                except Invalid as invalid:
                    raise subagents.with_subagent_keys(invalid) from None
        return agents

    def _model_names_by_pydantic_ai_name(self) -> dict[str, str]:
        """Maps names such as `openai:gpt-5` to vault models, including those that the document adds."""
        stored = map(vault_models.as_written, vault_models.list_models(self._tenant))
        models = {model.name: model for model in (*stored, *self.models.values())}
        return {
            f"{prefix}:{model.model_id}": name
            for name, model in sorted(models.items())
            for prefix in MODEL_PROVIDERS[model.provider].pydantic_ai_prefixes
        }

    def _read_agent(self, at: str, entry: dict[str, Any]) -> AgentEntry:
        written, worker = parse_agent({key: value for key, value in entry.items() if key != "worker"}), None
        self._claim_name("agent", written.name, at)
        if entry.get("worker") is not None:
            with self._collect_errors(f"{at}.worker"):
                part = parse(WorkersPart, entry["worker"])
                validate_worker_policy(part.policy)
                worker = part
        return AgentEntry(at, written, entry.get("policy") is not None, worker)

    def _read_policy(self) -> WrittenPolicy | None:
        if (given := self._document.get("policy")) is not None:
            self.named["policy", TENANT] = "policy"
            with self._collect_errors("policy"):
                if not isinstance(given, dict):
                    raise Invalid.field("body", "must be an object")
                return parse_policy(given, with_agent_names(OPEN_POLICY, {}))
        return None

    def save(self) -> None:
        """Writes the document. The caller holds the tenant's lock, and must roll back if this raises."""
        self._save_groups()
        self._save_models()
        for at, folder in self.skills.items():
            with self._collect_errors(at):
                skill_actions.save_skill(self._actor, folder)
        # A policy may name any agent or group of the document, so none can be checked if one of those has an error.
        if not any(key.startswith(("agents", "subagents", "groups")) for key in self._errors):
            self._save_agents_and_policies()
        self.require_valid()

    def require_valid(self) -> None:
        """Raises the errors that have been found so far."""
        if self._errors:
            raise Invalid(self._errors)

    def _save_groups(self) -> None:
        ids = dict(Group.objects.filter(tenant=self._tenant).values_list("name", "id")) if self.groups else {}
        for at, group in self.groups.items():
            with self._collect_errors(at):
                kept = {"members"} - group.model_fields_set
                group_actions.save_group(self._actor, ids.get(group.name), group.model_dump(exclude=kept))

    def _save_models(self) -> None:
        ids = dict(vault_models.list_models(self._tenant).values_list("name", "id"))
        # A model with an error of its own still counts as known, so that its name is not reported as a second error.
        names = (name for _, entry in self._entries("models") if isinstance(name := entry.get("name"), str))
        planned = dict.fromkeys(names, ()) | {model.name: model.fallbacks for model in self.models.values()}
        for at, model in self.models.items():
            with self._collect_errors(at):
                data = model.model_dump(mode="json")
                if model.name in ids:
                    vault_models.update_model(self._actor, ids[model.name], data, planned)
                else:
                    vault_models.create_model(self._actor, data, planned)

    def _save_agents_and_policies(self) -> None:
        writer = BulkAgentWriter(self._actor, self.agents)
        for entry in self.agents:
            with self._collect_errors(entry.at):
                writer.apply(entry)
        writer.save()
        if self.policy:
            with self._collect_errors("policy"):
                tenant_policy.update_tenant_policy(self._actor, self.policy.model_dump(mode="json"))
        # Only the final state is checked. In between, a parent may have been changed and its child not yet.
        policies = checks.find_unanswerable_asks(self._tenant.id)
        for entry in self.agents:
            if entry.policy and (id := writer.ids[entry.name]) in policies:
                with self._collect_errors(entry.at):
                    checks.require_answerable_among(policies, id, at="policy.")
        if any(entry.worker or (entry.policy and entry.policy["rules"]) for entry in self.agents):
            checks.require_rule_limit(self._tenant.id, at="")

    def _entries(self, key: str) -> Iterator[tuple[str, dict[str, Any]]]:
        """The place and the data of each entry in one of the document's lists."""
        entries = self._document.get(key)
        if not isinstance(entries, list | None):
            self._errors[key] = ["must be a list"]
            return
        for number, entry in enumerate(entries or ()):
            if isinstance(entry, dict):
                yield f"{key}.{number}", entry
            else:
                self._errors[f"{key}.{number}"] = ["must be an object, with lines of `key: value`"]

    def _claim_name(self, kind: Kind, name: str, at: str) -> None:
        if self.named.setdefault((kind, name), at) != at:
            raise Invalid.field("name", f"the {kind} '{name}' is there twice. Keep only one.")

    @contextmanager
    def _collect_errors(self, at: str) -> Iterator[None]:
        """Records an error under the place `at` and continues, so that the user sees all errors at once."""
        try:
            yield
        except Invalid as invalid:
            self._errors |= {at if key == "body" else f"{at}.{key}": texts for key, texts in invalid.fields.items()}
        except (Conflict, TooLarge) as error:
            self._errors[at] = [error.message]


def _parse_skill(entry: dict[str, Any]) -> SkillFolder:
    if "path" in entry:
        raise Invalid.field("path", "must stand alone, and only `handrail apply` reads it. Otherwise give `files`.")
    skill = parse(WrittenSkill, entry)
    try:
        files = [
            (path, content.encode() if isinstance(content, str) else base64.b64decode(content.base64, validate=True))
            for path, content in skill.files.items()
        ]
    except ValueError:
        raise Invalid.field("files", "a `base64` is not valid Base64") from None
    if (folder := skill_sources.from_files(files)).name != (skill.name or folder.name):
        raise Invalid.field("name", f"differs from the name in SKILL.md, '{folder.name}'")
    return folder
