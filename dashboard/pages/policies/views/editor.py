"""The editor of a policy: the tenant's, an agent's, or the installation's.

It works without JavaScript. Every button posts the whole form, and only Save stores anything.
"""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

from django.http import QueryDict

from handrail_server.agents import actions, installation
from handrail_server.agents.config.cache import current_config
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.lint import Linter, limit_warnings, why_it_cannot_launch
from handrail_server.agents.policies import edits
from handrail_server.agents.policies.edits import PolicyEdit
from handrail_server.agents.serializers import with_agent_names
from handrail_server.dashboard.pages.base.forms.fields import Choices
from handrail_server.dashboard.pages.base.forms.form import submitting
from handrail_server.dashboard.pages.base.forms.widgets import datalist
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.policies import presenters, tool_arguments
from handrail_server.dashboard.pages.policies.forms.policy_form import PolicyForm
from handrail_server.dashboard.pages.policies.forms.rule_form import RuleForm
from handrail_server.dashboard.pages.policies.presenters import Preview
from handrail_server.policies import descriptions
from handrail_server.policies.descriptions import changes_between
from handrail_server.policies.schema import GROUP_PREFIX, OPEN_POLICY, USER, Rule
from handrail_server.policies.tool_patterns import HOOK_SOURCE
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.policy_preview.dry_run import known_tools
from handrail_server.runs.policy_preview.what_if import replay
from handrail_server.tenants import audit, owner_actions
from handrail_server.tenants.accounts import members
from handrail_server.tenants.base.errors import NotFound
from handrail_server.tenants.models import Role, User
from handrail_server.tenants.roles import Permission

_SAVED = "Saved. The policy applies at once, also to live runs."
_TOOL_GROUPS = [
    ("*", "Every tool"),
    ("@side_effect", "Every tool that changes something"),
    ("@read_only", "Every tool that only reads"),
]
_APPROVER_ROLES = [("admin", "Any admin"), ("operator", "Any operator or admin"), ("owner", "An owner key")]


class ShownRule(NamedTuple):
    """A closed rule in words: the calls that it matches, and options such as its approvers."""

    verdict: str
    calls: str
    options: list[str]
    warnings: list[str]


def editor(visit: Visit, id: int | None = None) -> Page:
    """`id` is an agent's, or None for the tenant's policy. A removed agent's policy can still be read."""
    config, linter = current_config(visit.tenant.id), Linter(visit.tenant.id, BUILTINS)
    if (agent := None if id is None else config.agents.get(id)) is None and id is not None:
        raise NotFound(f"There is no agent {id}.")
    policy = agent.layers[0].policy if agent else config.policy
    form = visit.submitted_as(PolicyForm) or PolicyForm(policy, _agent_names(config))
    if form.rules.open:
        people = members.list_members(visit.actor).exclude(role=Role.VIEWER).values_list("user__email", "role")
        groups = [(GROUP_PREFIX + name, f"A group of {len(emails)}") for name, emails in sorted(config.groups.items())]
        choices = [
            *groups,
            *_APPROVER_ROLES,
            (USER, "The run's end user"),
            *((each, role.title()) for each, role in people),
        ]
        form.rules.open.set_choices("approvers", choices)
    context: dict[str, Any] = {
        "agent": agent,
        "read_only_reason": visit.disabled_reason(Permission.ADMINISTER),
        "last_change": form.rules.clash and presenters.last_change(visit, id),
    }
    if agent:
        context["worker_policies"] = _worker_policies(config, agent.id, linter)
        if agent.removed:
            context["read_only_reason"] = "This agent was removed, so its policy can't be changed."
        else:
            context["launch_obstacle"] = why_it_cannot_launch(agent.definition.tools, agent.definition.delegation)
    title = f"Policy of {agent.name}" if agent else "The tenant's policy"
    return _editor_page(visit, title, config, form, linter, context)


def edit(visit: Visit, posted: QueryDict, id: int | None = None) -> Redirect | Redisplay:
    visit.actor.require(Permission.ADMINISTER)
    config = current_config(visit.tenant.id)

    def save(changes: dict[str, Any]) -> str:
        edits.save_edits(visit.actor, [PolicyEdit(id, changes)])
        has_allowlist = id is not None and edits.stored_policy(visit.actor, id).subagents.allowed_agents
        return presenters.notice(_SAVED, presenters.launch_warnings(config, [id] if id and has_allowlist else []))

    with edits.locked(visit.actor) if posted.get("do") == "save" else nullcontext():
        form = PolicyForm(edits.stored_policy(visit.actor, id), actions.agent_names(visit.tenant), posted)
        return _respond(
            visit, form, save, lambda changes: presenters.preview_edits(visit, config, [PolicyEdit(id, changes)])
        )


def installation_editor(visit: Visit) -> Page:
    """Every member can read this policy, because it applies to their agents. Only an owner can edit it."""
    config = current_config(visit.tenant.id)
    form = visit.submitted_as(PolicyForm) or PolicyForm(config.installation.policy, None)
    context: dict[str, Any] = {
        "is_installation": True,
        "read_only_reason": "" if visit.user.is_owner else "Only the installation's owner can change this policy.",
    }
    if form.rules.open:
        owners = User.objects.filter(is_owner=True).order_by("email").values_list("email", flat=True)
        form.rules.open.set_choices("approvers", [*_APPROVER_ROLES, *((email, "Owner") for email in owners)])
    if form.rules.clash:
        entries = audit.list_installation_entries(owner_actions.require_owner(visit.user))
        context["last_change"] = entries.filter(action="policy.update").first()
    # Only the owner may learn the names of other tenants' tools.
    linter = Linter(None if visit.user.is_owner else visit.tenant.id, BUILTINS)
    return _editor_page(visit, "The installation's policy", config, form, linter, context)


def edit_installation(visit: Visit, posted: QueryDict) -> Redirect | Redisplay:
    owner = owner_actions.require_owner(visit.user)

    def preview(changes: dict[str, Any]) -> Preview:
        config = current_config(visit.tenant.id)
        policies = config.installation.policy, installation.validate_policy(changes, config.installation.policy)
        edited = replace(config, installation=replace(config.installation, policy=policies[1]))
        differences = changes_between(*(policy.model_dump(mode="json") for policy in policies))
        outcome = replay(owner.as_admin_of(visit.tenant), config, edited, [None])
        return Preview([("The installation", differences)] if differences else [], outcome)

    def save(changes: dict[str, Any]) -> str:
        installation.update_policy(owner, changes)
        return _SAVED

    with installation.locked() if posted.get("do") == "save" else nullcontext():
        return _respond(visit, PolicyForm(installation.stored_policy(), None, posted), save, preview)


def _respond(
    visit: Visit,
    form: PolicyForm,
    save: Callable[[dict[str, Any]], str],
    preview: Callable[[dict[str, Any]], Preview],
) -> Redirect | Redisplay:
    """Stores the policy after Save, and shows the form again after any other button. `save` returns its notice."""
    with submitting(form, visit.here()) as changes:
        if form.button == "save":
            return Redirect(visit.here(), save(changes))
        return Redisplay(visit.here(), form=form, result=preview(changes) if form.button == "preview" else None)


def _editor_page(
    visit: Visit, title: str, config: Config, form: PolicyForm, linter: Linter, context: Mapping[str, Any]
) -> Page:
    form.set_disabled(bool(context["read_only_reason"]))
    rules: list[ShownRule | None] = [_show_rule(rule, linter) for rule in form.rules.closed]
    pressed, _, number = ("" if form.status != 200 else form.button).partition(":")
    shown: dict[str, Any] = {}
    if opened := form.rules.open:
        rules.insert(form.rules.open_index, None)  # The template shows the open rule's fields here.
        _focus_after(pressed, opened)
        argument_lists = tool_arguments.datalists(config, (opened["tool"].value() or "").strip())
        shown["datalists"] = [datalist("tool-names", tools := _tool_choices(config)), *argument_lists]
        opened.set_choices("after", [(HOOK_SOURCE, "The body of a hook's request"), *tools])
    shown |= {
        "form": form,
        "is_editable": not context["read_only_reason"],
        "rules": rules,
        # The template moves the focus to where the pressed button took effect.
        "pressed": pressed,
        "pressed_index": min(number_or_zero(number), len(rules) - 1),
        "has_installation_policy": config.installation.policy != OPEN_POLICY,
    }
    return Page("policies/editor/page.html", title, "policies", {**shown, **context})


def _focus_after(pressed: str, opened: RuleForm) -> None:
    if pressed in ("add", "edit"):
        opened.fields["tool"].widget.attrs["autofocus"] = True
    elif pressed == "add-condition":
        opened.conditions.forms[-1].fields["arg"].widget.attrs["autofocus"] = True


def _tool_choices(config: Config) -> Choices:
    tools = sorted(known_tools(config).values(), key=lambda tool: (tool.name in BUILTINS, tool.name))
    return [*_TOOL_GROUPS, *((tool.name, tool.description) for tool in tools)]


def _show_rule(rule: Rule, linter: Linter) -> ShownRule:
    data = rule.model_dump(mode="json")
    return ShownRule(
        rule.verdict,
        descriptions.describe_calls(data),
        descriptions.describe_options(data),
        limit_warnings(linter.rule_warnings(rule)),
    )


def _worker_policies(config: Config, id: int, linter: Linter) -> list[dict[str, Any]]:
    """The policies that workers sent for this agent: the rules of each, and the settings that restrict anything."""
    layers = []
    for layer in config.agents[id].layers[1:]:
        sent = with_agent_names(layer.policy, _agent_names(config)).model_dump(mode="json", exclude={"rules"})
        settings = descriptions.changes_between(OPEN_POLICY.model_dump(mode="json"), sent)
        layers.append({"rules": [_show_rule(rule, linter) for rule in layer.policy.rules], "settings": settings})
    return layers


def _agent_names(config: Config) -> dict[int, str]:
    return {agent.id: name for name, agent in config.agents_by_name.items()}
