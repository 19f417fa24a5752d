"""Making a tenant's set-up what a document says, all or nothing. What the document doesn't name is left alone."""

import base64
import binascii
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from django.db import transaction
from pydantic import BaseModel

from agents import actions, policing, skill_sources, skills
from agents.config_cache import current_config
from agents.files import subagents
from agents.files.changes import TENANT, Change, Kind, changes_between
from agents.files.exporting import document_of
from agents.files.schema import LISTS, WorkersPart, WrittenSkill
from agents.models import Agent
from agents.skill_folder import SkillFolder
from agents.web_tools import WEB_TOOLS
from agents.written import WrittenAgent, read_agent, read_policy, with_names
from policies.schema import OPEN
from tenants import audit, hints, vault
from tenants.refusals import Conflict, Invalid, TooLarge
from tenants.roles import Actor, Permission
from tenants.strict import parse, suggest
from tenants.vault_schema import read_model

_KEYS = ("policy", *LISTS)
_PROVIDERS = {"google": ("google", "google-gla"), "openai": ("openai", "openai-chat", "openai-responses")}
"""What pydantic-ai's model names begin with."""


class Applied(BaseModel):
    dry_run: bool
    changes: list[Change]
    warnings: list[str]


def apply(actor: Actor, document: dict[str, Any], built_ins: Collection[str], *, dry_run: bool = False) -> Applied:
    """A dry run does it all and rolls it back, so it refuses exactly what a real one would."""
    actor.require(Permission.ADMINISTER)
    work = _Application(actor, document)
    folders = work.read_skills()
    names = [folder.name for folder in folders.values()]
    with transaction.atomic():
        hints.lock_config(actor.tenant.id)
        before = document_of(actor.tenant, only_skills=names)
        work.save(folders)
        changes = changes_between(before, document_of(actor.tenant, only_skills=names), work.named)
        if dry_run or all(change.action == "unchanged" for change in changes):
            transaction.set_rollback(True)
    known = [*built_ins, *WEB_TOOLS, *current_config(actor.tenant.id).tools]
    warnings = [
        f"'{agent}': no worker has declared the tool '{name}' yet, so it is not offered. "
        f"Start its worker, or mend the name. {suggest(name, known)}"
        for agent, name in work.tools_named
        if name not in known
    ]
    return Applied(dry_run=dry_run, changes=changes, warnings=work.warnings + warnings)


class _Application:
    def __init__(self, actor: Actor, document: dict[str, Any]) -> None:
        self.named: dict[tuple[Kind, str], str] = {}
        """Each with its place in the document."""
        self.warnings: list[str] = []
        self.tools_named: list[tuple[str, str]] = []
        """Each with its agent. Patterns are left out."""
        self._actor, self._tenant, self._document = actor, actor.tenant, document
        self._faults: dict[str, list[str]] = {}
        self._policies: dict[str, tuple[Agent, WrittenAgent]] = {}
        for key in (key for key in document if key not in _KEYS and not key.startswith(("x-", "$schema"))):
            if "subagents" in document:  # Such a file may hold the rest of its program's settings.
                self.warnings.append(f"{key[:100]} has no meaning here.")
            else:
                self._faults[key[:100]] = [f"unknown key. {suggest(key, _KEYS)}"]

    def read_skills(self) -> dict[str, SkillFolder]:
        folders = {}
        for at, entry in self._entries("skills"):
            with self._faults_under(at):
                folders[at] = _folder(entry)
        return folders

    def save(self, folders: dict[str, SkillFolder]) -> None:
        self._save_models()
        for at, folder in folders.items():
            with self._faults_under(at):
                self._name("skill", folder.name, at)
                skills.save_skill(self._actor, folder)
        self._save_agents()
        # Policies come last, since an allowlist may name any agent of the document.
        if not any(key.startswith(("agents", "subagents")) for key in self._faults):
            self._save_policies()
        if self._faults:
            raise Invalid(self._faults)

    def _save_models(self) -> None:
        ids, default = dict(vault.list_models(self._tenant).values_list("name", "id")), None
        for at, entry in self._entries("models"):
            with self._faults_under(at):
                model = read_model(entry)
                self._name("model", model.name, at)
                if model.default and default:
                    raise Invalid.field("default", f"'{default}' is the default already, and there can be only one")
                default = model.name if model.default else default
                whole = model.model_dump(mode="json")
                if model.name in ids:
                    vault.update_model(self._actor, ids[model.name], whole)
                else:
                    vault.create_model(self._actor, whole)

    def _save_agents(self) -> None:
        ids = {name: id for id, name in actions.agent_names(self._tenant).items()}
        models, known_skills = list(vault.list_models(self._tenant)), {"*", *skills.index_of(self._tenant.id)}
        by_provider = {
            f"{prefix}:{model.model_id}": model.name
            for model in models
            for prefix in _PROVIDERS.get(model.provider, (model.provider,))
        }
        known_models = {None, *(model.name for model in models)}

        def save(at: str, entry: dict[str, Any]) -> None:
            agent = self._save_agent(at, entry, ids)
            if agent.model not in known_models and "worker" not in entry:
                self.warnings.append(
                    f"'{agent.name}': the model '{agent.model}' is not in the vault, so it needs a worker."
                )
            self.tools_named += [(agent.name, name) for name in agent.tools if not set(name) & set("@*?")]
            missing = [name for name in agent.skills if name not in known_skills]
            self.warnings += [f"'{agent.name}': there is no skill '{name}'." for name in missing]

        for at, entry in self._entries("agents"):
            with self._faults_under(at):
                save(at, entry)
        for at, entry in self._entries("subagents"):
            with self._faults_under(at):
                converted, warnings = subagents.as_agent(entry, by_provider)
                self.warnings += warnings
                try:
                    save(at, converted)
                except Invalid as invalid:
                    raise subagents.in_its_words(invalid) from None

    def _save_agent(self, at: str, entry: dict[str, Any], ids: dict[str, int]) -> WrittenAgent:
        written = read_agent({key: value for key, value in entry.items() if key != "worker"})
        self._name("agent", written.name, at)
        if written.name in ids:
            agent = actions.update_agent(self._actor, ids[written.name], written.definition())
        else:
            alone = (
                {} if written.policy.subagents.allowed_agents else {"policy": written.policy.model_dump(mode="json")}
            )
            agent = actions.create_agent(self._actor, written.definition() | alone)
        if entry.get("policy") is not None:
            self._policies[at] = agent, written
        if entry.get("worker") is not None:
            with self._faults_under(f"{at}.worker"):
                self._hand_to_workers(agent, parse(WorkersPart, entry["worker"]))
        return written

    def _hand_to_workers(self, agent: Agent, part: WorkersPart) -> None:
        read_agent({"name": agent.name, "policy": part.policy})
        if not agent.by_worker:
            agent.by_worker = True
            agent.save()
            audit.record(self._actor, "agent.update", f"agent:{agent.id}", name=agent.name, changed=["worker"])
        actions.keep_workers_policy(self._actor, agent, part.policy)

    def _save_policies(self) -> None:
        names = actions.agent_names(self._tenant)
        for at, (agent, written) in self._policies.items():
            with self._faults_under(at):
                actions.set_policy(self._actor, agent, written.policy, names)
        if (given := self._document.get("policy")) is not None:
            self.named["policy", TENANT] = "policy"
            with self._faults_under("policy"):
                if not isinstance(given, dict):
                    raise Invalid.field("body", "Input should be an object")
                whole = read_policy(given, with_names(OPEN, {}))
                policing.update_tenant_policy(self._actor, whole.model_dump(mode="json"))
        # Only the end state must hold together: on the way, a parent may have changed and its child not yet.
        policies = policing.stored_policies(self._tenant.id)
        for at, (agent, _) in self._policies.items():
            with self._faults_under(at):
                policing.require_answerable_among(policies, agent.id, at="policy.")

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
