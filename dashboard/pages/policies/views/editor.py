"""The editor of a policy: the tenant's, an agent's, or the installation's.

It works without JavaScript. Every button posts the whole form, with its name in the field `do`, and only `save` stores
anything.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple, get_args

from handrail_server.agents import installation
from handrail_server.agents.config.cache import current_config
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.lint import Linter, limit_warnings
from handrail_server.agents.policies.edits import PolicyConflict, PolicyEdit, editable_policy, policy_digest, save_edits
from handrail_server.agents.serializers import with_agent_names
from handrail_server.dashboard.pages.base.forms.drafts import Draft, FieldErrors, Form
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.policies import presenters
from handrail_server.dashboard.pages.policies.forms import policy_form, rule_form
from handrail_server.dashboard.pages.policies.presenters import PolicyDraft, Preview
from handrail_server.policies import descriptions
from handrail_server.policies.conditions import Condition
from handrail_server.policies.descriptions import changes_between
from handrail_server.policies.schema import OPEN_POLICY, Policy, Rule
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.policy_preview.dry_run import known_tools
from handrail_server.runs.policy_preview.what_if import replay
from handrail_server.tenants import owner_actions
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.roles import Permission

_FORM = "policy"
_VERDICTS = [("allow", "Allow"), ("ask", "Ask a person"), ("deny", "Deny")]
_OPTIONS = {
    "verdict": _VERDICTS,
    "op": [(op, op) for op in get_args(Condition.model_fields["op"].annotation)],
    "when_lost": [
        ("", "As the tool declares"),
        ("retry", "Run it again"),
        ("ask", "Ask a person"),
        ("fail", "Fail it"),
    ],
    "mode": [("open", "Any agent"), ("allowlist", "Only those ticked"), ("disabled", "No agent")],
    "child_humans": [("escalate", "Ask in the inbox"), ("never", "Fail the call")],
    "on_limit": [("fail", "Fail the run"), ("ask", "Ask an admin for more")],
}
_NOT_FOR_INSTALLATION = {"mode": "allowlist", "on_limit": "ask"}
"""Options that the installation's policy doesn't offer, because a tenant's admin could get around them."""


class ShownRule(NamedTuple):
    """A closed rule in words: the calls that it matches, and options such as its approvers."""

    verdict: str
    calls: str
    options: list[str]
    warnings: list[str]


def editor(visit: Visit, id: int | None = None) -> Page:
    """`id` is an agent's, or None for the tenant's policy."""
    since = presenters.latest_audit_id(visit)
    config = current_config(visit.tenant.id)
    policy = editable_policy(config, id)
    linter = Linter(visit.tenant.id, BUILTINS)
    context = {
        "agent": config.agents[id] if id else None,
        "read_only_reason": visit.disabled_reason(Permission.ADMINISTER),
        "options": _OPTIONS,
        "worker_policies": _worker_policies(config, id, linter) if id else [],
    }
    title = f"Policy of {config.agents[id].name}" if id else "The tenant's policy"
    return _editor_page(visit, title, config, policy, linter, context, since)


def edit(visit: Visit, form: Form, id: int | None = None) -> Redirect | Redisplay:
    visit.actor.require(Permission.ADMINISTER)
    config = current_config(visit.tenant.id)
    editable_policy(config, id)  # Raises NotFound if there is no such agent.

    def on_conflict(fields: dict[str, str], conflict: PolicyConflict) -> PolicyDraft:
        # Read in this order, a change that is saved in between is either shown now or causes the next conflict.
        fields["since"] = presenters.latest_audit_id(visit)
        fields["digest"] = policy_digest(editable_policy(current_config(visit.tenant.id), id))
        conflicts = presenters.conflicting_changes(visit, [id], number_or_zero(form["since"]))
        return PolicyDraft(_FORM, fields, problem=conflict.message, status=409, conflicts=conflicts)

    return _handle_button(
        visit,
        form,
        _agent_names(config),
        preview=lambda changes: presenters.preview_edits(visit, config, [PolicyEdit(id, changes, form["digest"])]),
        save=lambda changes: save_edits(visit.actor, [PolicyEdit(id, changes, form["digest"])]),
        on_conflict=on_conflict,
    )


def installation_editor(visit: Visit) -> Page:
    """Every member can read this policy, because it applies to their agents. Only an owner can edit it."""
    config = current_config(visit.tenant.id)
    context = {
        "is_installation": True,
        "read_only_reason": "" if visit.user.is_owner else "Only the installation's owner can change this policy.",
        "options": {
            name: [each for each in all if each[0] != _NOT_FOR_INSTALLATION.get(name)] for name, all in _OPTIONS.items()
        },
    }
    # Only the owner may learn the names of other tenants' tools.
    linter = Linter(None if visit.user.is_owner else visit.tenant.id, BUILTINS)
    return _editor_page(visit, "The installation's policy", config, config.installation.policy, linter, context)


def edit_installation(visit: Visit, form: Form) -> Redirect | Redisplay:
    owner = owner_actions.require_owner(visit.user)

    def preview(changes: dict[str, Any]) -> Preview:
        config = current_config(visit.tenant.id)
        policies = config.installation.policy, installation.validate_policy(changes, config.installation.policy)
        edited = replace(config, installation=replace(config.installation, policy=policies[1]))
        differences = changes_between(*(policy.model_dump(mode="json") for policy in policies))
        outcome = replay(owner.as_admin_of(visit.tenant), config, edited, [None])
        return Preview([("The installation", differences)] if differences else [], outcome)

    def save(changes: dict[str, Any]) -> object:
        return installation.update_policy(owner, changes, form["digest"])

    def on_conflict(fields: dict[str, str], conflict: PolicyConflict) -> PolicyDraft:
        fields["digest"] = policy_digest(installation.stored_policy())
        return PolicyDraft(_FORM, fields, problem=conflict.message, status=409)

    return _handle_button(visit, form, {}, preview, save, on_conflict)


def _editor_page(
    visit: Visit,
    title: str,
    config: Config,
    policy: Policy,
    linter: Linter,
    context: Mapping[str, Any],
    since: str = "",
) -> Page:
    tools, draft = known_tools(config), visit.draft
    if draft.form != _FORM:
        draft = Draft(_FORM, policy_form.fields_of(policy) | {"digest": policy_digest(policy), "since": since})
    rules: list[ShownRule | None] = [_show_rule(rule, linter) for rule in policy_form.closed_rules(draft.values)]
    if (opened := policy_form.open_rule_index(draft.values)) is not None:
        rules.insert(opened, None)  # The template shows the open rule's fields here.
    conditions = len(rule_form.conditions_in(draft.values))
    pressed, _, number = draft.values.get("do", "").partition(":")
    shown = {
        "draft": draft,
        "rules": rules,
        "conditions": [(f"arg_{index}", f"op_{index}", f"value_{index}") for index in range(conditions)],
        "may_add_condition": conditions < rule_form.MAX_CONDITIONS,
        # The template moves the focus to where the pressed button took effect.
        "pressed": "" if draft.errors or draft.problem else pressed,
        "pressed_index": min(number_or_zero(number), len(rules) - 1),
        "has_installation_policy": config.installation.policy != OPEN_POLICY,
        "tool_names": [*tools, "*", "@read_only", "@side_effect"],
        "allowlist": [(each, draft.values.get(f"allowed_{each.id}")) for each in config.agents_by_name.values()],
    }
    return Page("policies/editor/page.html", title, "policies", {**shown, **context})


def _handle_button(
    visit: Visit,
    form: Form,
    agent_names: Mapping[int, str],
    preview: Callable[[dict[str, Any]], Preview],
    save: Callable[[dict[str, Any]], object],
    on_conflict: Callable[[dict[str, str], PolicyConflict], PolicyDraft],
) -> Redirect | Redisplay:
    """Shows the form again after an editing button or Preview, and stores the policy after Save."""
    button, fields = form["do"], dict(form)
    try:
        if button not in ("preview", "save"):
            return Redisplay(visit.here(), Draft(_FORM, policy_form.after_button(fields, button)))
        errors = FieldErrors()
        fields = errors.read(policy_form.after_button, fields, button) or fields
        policy = errors.read(policy_form.read_policy, fields, agent_names) or {}
        errors.raise_if_any()
        if button == "preview":
            return Redisplay(visit.here(), PolicyDraft(_FORM, fields, preview=preview(policy)))
        save(policy)
    except PolicyConflict as conflict:
        return Redisplay(visit.here(), on_conflict(fields, conflict))
    except Invalid as error:
        return Redisplay(visit.here(), _draft_with_errors(fields, error))
    return Redirect(visit.here(), "Saved. The policy applies at once, also to live runs.")


def _draft_with_errors(fields: dict[str, str], error: Invalid) -> Draft:
    messages = {key.rpartition(".")[2]: " ".join(texts) for key, texts in error.fields.items()}
    errors = {name: text for name, text in messages.items() if name in fields and name != "rules"}
    problem = " ".join(text for name, text in messages.items() if name not in errors)
    return Draft(_FORM, fields, errors, problem, error.status)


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
