"""The list of agents, with how each has fared lately.

JOINED: The form that makes or changes an agent.

JOINED: An agent's definition as YAML, to read and to edit.

JOINED: An agent's versions: what each changed, and going back to one.

JOINED: What every page of one agent has: its heading, its tabs, and the chat.

JOINED: What the form and the YAML view share: the version that an edit began from, and what to say after a save.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from django.core.paginator import Paginator

from handrail_server.agents import actions
from handrail_server.agents.definition import Definition
from handrail_server.agents.lint import Linter
from handrail_server.agents.models import Agent
from handrail_server.dashboard.pages.agents import chat
from handrail_server.dashboard.pages.agents.forms import (
    BLANK,
    conflict_draft,
    draft_with_field_errors,
    edited_fields,
    explain_yaml_error,
    form_values,
    read_edits,
    read_yaml_form,
    yaml_of,
    yaml_on_top_of,
)
from handrail_server.dashboard.pages.agents.presenters import (
    VersionRow,
    diff_versions,
    editor_context,
    keys_changed_between,
)
from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.components.next_step import next_step
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.queries import agent_stats
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.money import column_formatter
from handrail_server.tenants.base.schemas import changed_keys
from handrail_server.tenants.roles import Permission
from handrail_server.tenants.vault import vault_models

_AGENTS_PER_PAGE = 50


def agent_list(visit: Visit) -> Page:
    found = actions.list_agents(visit.tenant)
    if text := visit.query.get("q", "").strip()[:100]:
        found = found.filter(name__icontains=text)
    rows = Paginator(found, _AGENTS_PER_PAGE).get_page(visit.number("page") or 1)
    records = agent_stats.of_agents(visit.actor, [agent.id for agent in rows])
    dollars = column_formatter(record.cost for record in records.values())
    context = {
        "rows": rows,
        "agents": [(agent, records[agent.id], dollars(records[agent.id].cost)) for agent in rows],
        "days": agent_stats.DAYS,
        "most_runs": agent_stats.MAX_RUNS,
        "default": vault_models.list_models(visit.tenant)
        .filter(is_default=True)
        .values_list("name", flat=True)
        .first(),
        "next_step": None if rows or text else next_step(visit),
    }
    return Page("agents/page.html", "Agents", "agents", context, ("agents/list.html",))


def new_agent(visit: Visit) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    return Page("agents/new.html", "New agent", "agents", editor_context(visit, BLANK, version=0))


def editor(visit: Visit, id: int) -> Page:
    """Those who can't change an agent may still read it here."""
    agent = actions.get_agent(visit.tenant, id)
    form = editor_context(visit, Definition.model_validate(agent.definition), agent.version)
    return _agent_page(visit, agent, "settings", form | {"doubts": _warnings(agent)})


def create(visit: Visit, form: Form) -> Redirect | Redisplay:
    visit.actor.require(Permission.ADMINISTER)
    try:
        agent = actions.create_agent(visit.actor, {"name": ""} | read_edits(edited_fields(form, BLANK), BLANK))
    except Invalid as refusal:
        return Redisplay(visit.path, draft_with_field_errors(form, refusal))
    if _warnings(agent):
        return Redirect(visit.url("agent", agent.id), f"Created {agent.name}, with the warnings below.")
    return Redirect(visit.url("run-new", agent=agent.id), f"Created {agent.name}. Send it a first message.")


def save(visit: Visit, form: Form, id: int) -> Redirect | Redisplay:
    version, base = _edited_version(visit, form, id)
    edits = edited_fields(form, base)
    try:
        agent = actions.update_agent(visit.actor, id, read_edits(edits, base), seen_version=version)
    except Invalid as refusal:
        return Redisplay(visit.here(), draft_with_field_errors(form, refusal))
    except actions.VersionConflict as conflict:
        values = form_values(conflict.definition) | edits
        return Redisplay(visit.here(), conflict_draft("agent", values, base, conflict))
    return _saved(visit, agent, version)


def remove(visit: Visit, form: Form, id: int) -> Redirect:
    actions.remove_agent(visit.actor, id)
    return Redirect(visit.url("agents"), "Removed the agent. Its runs stay readable.")


def yaml_editor(visit: Visit, id: int) -> Page:
    agent, draft = actions.get_agent(visit.tenant, id), visit.draft.of("yaml")
    stored = {"yaml": yaml_of(Definition.model_validate(agent.definition)), "version": str(agent.version)}
    return _agent_page(visit, agent, "yaml", {"draft": replace(draft, values={**stored, **draft.values})})


def save_yaml(visit: Visit, form: Form, id: int) -> Redirect | Redisplay:
    version, base = _edited_version(visit, form, id)
    try:
        whole = read_yaml_form(form["yaml"])
        changes = {key: whole[key] for key in changed_keys(base.model_dump(mode="json"), whole)}
        agent = actions.update_agent(visit.actor, id, changes, seen_version=version)
    except Invalid as refusal:
        return Redisplay(
            visit.here(), Draft("yaml", dict(form), {"yaml": explain_yaml_error(refusal)}, status=refusal.status)
        )
    except actions.VersionConflict as conflict:
        text = yaml_on_top_of(changes, conflict.definition)
        return Redisplay(visit.here(), conflict_draft("yaml", {"yaml": text}, base, conflict))
    return _saved(visit, agent, version)


_VERSIONS_PER_PAGE = 20


def version_list(visit: Visit, id: int) -> Page:
    agent = actions.get_agent(visit.tenant, id)
    chosen = actions.get_version(agent, visit.number("version") or agent.version)
    # Versions are numbered without gaps, so the page that holds the chosen one is known.
    number = visit.number("page") or (agent.version - chosen.number) // _VERSIONS_PER_PAGE + 1
    page = Paginator(actions.list_versions(visit.tenant, id), _VERSIONS_PER_PAGE).get_page(number)
    rows = list(page)
    earlier = [*rows[1:], *agent.versions.filter(number=rows[-1].number - 1)]
    listed = [
        VersionRow(row, keys_changed_between(before, row) if before else [])
        for row, before in zip_longest(rows, earlier)
    ]
    to_current = visit.query.get("against") == "current" and chosen.number != agent.version
    other = agent.versions.filter(number=agent.version if to_current else chosen.number - 1).first()
    context = {
        "rows": page,
        "versions": listed,
        "chosen": chosen,
        "to_current": to_current,
        "diff": diff_versions(other, chosen),
    }
    return _agent_page(visit, agent, "versions", context)


def roll_back(visit: Visit, form: Form, id: int, number: int) -> Redirect:
    back, seen = visit.url("agent-versions", id, chat=visit.query.get("chat")), number_or_zero(form["version"]) or None
    try:
        agent = actions.roll_back_agent(visit.actor, id, number, seen_version=seen)
    except (Invalid, actions.VersionConflict) as refusal:
        return Redirect(back, f"Not rolled back. {refusal.message}", failed=True)
    if agent.version == seen:
        return Redirect(back, f"Nothing has changed: the current version is the same as version {number}.")
    return Redirect(back, f"Rolled back to version {number}, as version {agent.version}.")


def _agent_page(visit: Visit, agent: Agent, tab: str, context: Mapping[str, Any], *fragments: str) -> Page:
    visit = chat.with_conversation(visit)
    talk = chat.read_chat(visit, agent)
    live = ("agents/head.html", "agents/chat_turns.html", "agents/chat_dock.html", *fragments)
    return Page(
        f"agents/{tab}.html",
        agent.name,
        "agents",
        {"visit": visit, "agent": agent, "tab": tab, "chat": talk, **context},
        live,
        pinned={"chat": talk.key},
        tree=talk.latest.id if talk.latest else None,
        streamed_run=talk.latest.id if talk.latest else None,
        writing=talk.writing,
    )


def _edited_version(visit: Visit, form: Form, id: int) -> tuple[int, Definition]:
    visit.actor.require(Permission.ADMINISTER)
    agent = actions.get_agent(visit.tenant, id)
    version = actions.get_version(agent, number_or_zero(form["version"]) or agent.version)
    return version.number, Definition.model_validate(version.definition)


def _warnings(agent: Agent) -> list[str]:
    return Linter(agent.tenant_id, BUILTINS).agent_warnings(agent)


def _saved(visit: Visit, agent: Agent, base_version: int) -> Redirect:
    if agent.version == base_version:
        return Redirect(visit.here(), "Nothing has changed.")
    but = ", with warnings under Settings" if _warnings(agent) else ""
    return Redirect(visit.here(), f"Saved {agent.name} as version {agent.version}{but}.")
