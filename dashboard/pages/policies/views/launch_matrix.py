"""The Launches tab: a grid of which agent may launch which. A row is one agent's allowlist. Only changed rows are
saved.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from handrail_server.agents.config.cache import current_config
from handrail_server.agents.config.snapshot import AgentConfig, Config
from handrail_server.agents.policies.edits import PolicyConflict, PolicyEdit, editable_policy, policy_digest, save_edits
from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.components.next_step import next_step
from handrail_server.dashboard.pages.policies import presenters
from handrail_server.dashboard.pages.policies.presenters import PolicyDraft, grid_page
from handrail_server.runs.policy_preview.permissions import LaunchPermission, launches_if_open
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.roles import Permission

_FORM = "matrix"
_AGENTS_PER_SIDE = 20
_MODES = [("open", "Any agent"), ("except", "All but unticked"), ("allowlist", "Only ticked"), ("disabled", "No agent")]
"""`except` exists only in this form. It is saved as an allowlist of all agents but the unticked ones."""


class Cell(NamedTuple):
    target: AgentConfig
    ticked: bool
    permission: LaunchPermission
    """The verdict that a tick would give, after the other policies, the rules and the agent's tools."""


class Row(NamedTuple):
    agent: AgentConfig
    mode: str
    cells: list[Cell]
    drawn: str
    """The mode and the ticks that the row was first rendered with. The form posts them back, to show what changed."""
    digest: str
    changed: bool


def matrix(visit: Visit) -> Page:
    since = presenters.latest_audit_id(visit)
    config, typed = current_config(visit.tenant.id), visit.draft.of(_FORM).values
    rows, columns = (grid_page(visit, config.agents_by_name, side, _AGENTS_PER_SIDE) for side in ("agent", "target"))
    if typed:  # Keep the posted rows and columns, so that a newly created agent can't push an edit off the page.
        rows = replace(rows, shown=_agents_in(config, typed.get("rows", "")))
        columns = replace(columns, shown=_agents_in(config, typed.get("columns", "")))
    context = {
        "tab": "policies",
        "agents": rows,
        "columns": columns,
        "rows": [_row(config, agent, columns.shown, typed) for agent in rows.shown],
        "modes": _MODES,
        "since": typed.get("since", since),
        "next_step": None if config.agents_by_name else next_step(visit),
    }
    return Page("policies/matrix.html", "Policies", "policies", context)


def edit(visit: Visit, form: Form) -> Redirect | Redisplay:
    visit.actor.require(Permission.ADMINISTER)
    config, fields = current_config(visit.tenant.id), dict(form)
    columns = _agents_in(config, form["columns"])
    changed = [agent for agent in _agents_in(config, form["rows"]) if _is_changed(config, agent, columns, fields)]
    if not changed:
        return Redirect(visit.here(), "Nothing was changed.")
    edits = [_policy_edit(config, agent, columns, form) for agent in changed]
    try:
        if form["do"] != "save":
            preview = presenters.preview_edits(visit, config, edits)
            return Redisplay(visit.here(), PolicyDraft(_FORM, fields, preview=preview))
        save_edits(visit.actor, edits)
    except PolicyConflict as conflict:
        config = current_config(visit.tenant.id)
        fields |= {f"digest_{id}": policy_digest(editable_policy(config, id)) for id in conflict.agent_ids}
        conflicts = presenters.conflicting_changes(visit, conflict.agent_ids, number_or_zero(form["since"]))
        return Redisplay(
            visit.here(), PolicyDraft(_FORM, fields, problem=conflict.message, status=409, conflicts=conflicts)
        )
    except Invalid as error:
        problem = " ".join(text for texts in error.fields.values() for text in texts)
        return Redisplay(visit.here(), Draft(_FORM, fields, problem=problem, status=error.status))
    who = changed[0].name if len(changed) == 1 else f"{len(changed)} agents"
    return Redirect(visit.here(), f"Saved which agents {who} may launch.")


def _row(config: Config, agent: AgentConfig, columns: list[AgentConfig], typed: Mapping[str, str]) -> Row:
    policy, permissions = editable_policy(config, agent.id), launches_if_open(config, agent.id)
    mode: str = policy.subagents.mode
    ticked = [each.id for each in columns if mode == "open" or each.id in policy.subagents.allowed_agents]
    drawn, digest = " ".join(map(str, [mode, *ticked])), policy_digest(policy)
    if changed := bool(typed) and _is_changed(config, agent, columns, typed):
        mode, ticked = _implied_mode(agent, columns, typed), _ticked(agent, columns, typed)
        drawn, digest = typed.get(f"drawn_{agent.id}", ""), typed.get(f"digest_{agent.id}", "")
        ticked = {"open": [each.id for each in columns], "disabled": []}.get(mode, ticked)
    return Row(
        agent, mode, [Cell(each, each.id in ticked, permissions[each.id]) for each in columns], drawn, digest, changed
    )


def _ticked(agent: AgentConfig, columns: list[AgentConfig], typed: Mapping[str, str]) -> list[int]:
    return [each.id for each in columns if typed.get(f"launch_{agent.id}_{each.id}")]


def _implied_mode(agent: AgentConfig, columns: list[AgentConfig], typed: Mapping[str, str]) -> str:
    """The row's mode. Without JavaScript a tick doesn't change the row's select, so that is worked out here."""
    mode, ticks = typed.get(f"mode_{agent.id}", ""), len(_ticked(agent, columns, typed))
    if mode != typed.get(f"drawn_{agent.id}", "").partition(" ")[0]:
        return mode
    if mode == "open" and ticks < len(columns):
        return "except"
    return "allowlist" if mode == "disabled" and ticks else mode


def _is_changed(config: Config, agent: AgentConfig, columns: list[AgentConfig], typed: Mapping[str, str]) -> bool:
    mode, _, ticked = typed.get(f"drawn_{agent.id}", "").partition(" ")
    drawn = (mode, [each.id for each in _agents_in(config, ticked)])
    return (typed.get(f"mode_{agent.id}", ""), _ticked(agent, columns, typed)) != drawn


def _policy_edit(config: Config, agent: AgentConfig, columns: list[AgentConfig], form: Form) -> PolicyEdit:
    mode, shown = _implied_mode(agent, columns, form), {each.id for each in columns}
    everyone = {each.id for each in config.agents_by_name.values()}
    allowed_off_page = everyone if mode == "except" else set(editable_policy(config, agent.id).subagents.allowed_agents)
    allowed = (allowed_off_page - shown).union(_ticked(agent, columns, form))
    mode = "allowlist" if mode == "except" else mode
    names = [name for name, each in config.agents_by_name.items() if mode == "allowlist" and each.id in allowed]
    return PolicyEdit(agent.id, {"subagents": {"mode": mode, "allowed_agents": names}}, form[f"digest_{agent.id}"])


def _agents_in(config: Config, ids: str) -> list[AgentConfig]:
    found = (config.agents.get(id) for id in dict.fromkeys(map(number_or_zero, ids.split()[:_AGENTS_PER_SIDE])))
    return [agent for agent in found if agent and not agent.removed]
