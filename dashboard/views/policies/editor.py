"""The editor of the tenant's policy, and of each agent's."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, get_args

from handrail_server.agents.config import Config
from handrail_server.agents.config_cache import current_config
from handrail_server.agents.lint import Linter, capped
from handrail_server.agents.policy_edits import Edit, Outdated, digest_of, policy_in, save_edits
from handrail_server.agents.written import with_names
from handrail_server.dashboard.views.drafts import Draft, Form
from handrail_server.dashboard.views.faults import Faults
from handrail_server.dashboard.views.page import Again, Done, Page
from handrail_server.dashboard.views.policies import policy_form, review, rule_form
from handrail_server.dashboard.views.policies.review import Preview, Reviewed
from handrail_server.dashboard.views.visit import Visit, number_or_zero
from handrail_server.policies import wording
from handrail_server.policies.conditions import Condition
from handrail_server.policies.schema import OPEN, Policy, Rule
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.supposing import known_tools
from handrail_server.tenants.refusals import Invalid
from handrail_server.tenants.roles import Permission

FORM = "policy"
_VERDICTS = [("allow", "Allow"), ("ask", "Ask a person"), ("deny", "Deny")]
OPTIONS = {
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


class ShownRule(NamedTuple):
    verdict: str
    calls: str
    terms: list[str]
    doubts: list[str]


def editor(visit: Visit, id: int | None = None) -> Page:
    since = review.latest_entry(visit)
    config = current_config(visit.tenant.id)
    policy, may_edit = policy_in(config, id), visit.actor.may(Permission.ADMINISTER)
    linter = Linter(visit.tenant.id, BUILTINS)
    context = {
        "agent": config.agents[id] if id else None,
        "locked": "" if may_edit else visit.actor.why_not(Permission.ADMINISTER),
        "options": OPTIONS,
        "sent": _sent_layers(config, id, linter) if id else [],
    }
    title = f"Policy of {config.agents[id].name}" if id else "The tenant's policy"
    return editor_page(visit, title, config, policy, linter, context, since)


def editor_page(
    visit: Visit,
    title: str,
    config: Config,
    policy: Policy,
    linter: Linter,
    context: Mapping[str, Any],
    since: str = "",
) -> Page:
    tools, draft = known_tools(config), visit.draft
    if draft.form != FORM:
        draft = Draft(FORM, policy_form.fields_of(policy) | {"digest": digest_of(policy), "since": since})
    rules: list[ShownRule | None] = [_shown(rule, linter) for rule in policy_form.closed_rules(draft.values)]
    if (opened := policy_form.open_at(draft.values)) is not None:
        rules.insert(opened, None)
    conditions = len(rule_form.conditions_in(draft.values))
    step, _, number = draft.values.get("do", "").partition(":")
    shown = {
        "draft": draft,
        "rules": rules,
        "conditions": [(f"arg_{at}", f"op_{at}", f"value_{at}") for at in range(conditions)],
        "may_add_condition": conditions < rule_form.MOST_CONDITIONS,
        "step": "" if draft.errors or draft.problem else step,
        "step_at": min(number_or_zero(number), len(rules) - 1),
        "is_bound_from_above": config.installation.policy != OPEN,
        "tool_names": [*tools, "*", "@read_only", "@side_effect"],
        "allowlist": [(each, draft.values.get(f"allowed_{each.id}")) for each in config.agents_by_name.values()],
    }
    return Page("policies/editor.html", title, "policies", {**shown, **context})


def edit(visit: Visit, form: Form, id: int | None = None) -> Done | Again:
    visit.actor.require(Permission.ADMINISTER)
    config = current_config(visit.tenant.id)
    policy_in(config, id)

    def overtaken(fields: dict[str, str], outdated: Outdated) -> Reviewed:
        # In this order, a change that slips in between is either shown now or is the next conflict.
        fields["since"] = review.latest_entry(visit)
        fields["digest"] = digest_of(policy_in(current_config(visit.tenant.id), id))
        rivals = review.rivals(visit, [id], number_or_zero(form["since"]))
        return Reviewed(FORM, fields, problem=outdated.message, status=409, rivals=rivals)

    return take_step(
        visit,
        form,
        _names(config),
        preview=lambda changes: review.preview(visit, config, [Edit(id, changes, form["digest"])]),
        save=lambda changes: save_edits(visit.actor, [Edit(id, changes, form["digest"])]),
        overtaken=overtaken,
    )


def take_step(
    visit: Visit,
    form: Form,
    agent_names: Mapping[int, str],
    preview: Callable[[dict[str, Any]], Preview],
    save: Callable[[dict[str, Any]], object],
    overtaken: Callable[[dict[str, str], Outdated], Reviewed],
) -> Done | Again:
    step, fields = form["do"], dict(form)
    try:
        if step not in ("preview", "save"):
            return Again(visit.here(), Draft(FORM, policy_form.after_step(fields, step)))
        faults = Faults()
        fields = faults.read(policy_form.after_step, fields, step) or fields
        policy = faults.read(policy_form.read_policy, fields, agent_names) or {}
        faults.refuse()
        if step == "preview":
            return Again(visit.here(), Reviewed(FORM, fields, preview=preview(policy)))
        save(policy)
    except Outdated as outdated:
        return Again(visit.here(), overtaken(fields, outdated))
    except Invalid as invalid:
        return Again(visit.here(), _refused(fields, invalid))
    return Done(visit.here(), "Saved. It binds live runs from now on.")


def _refused(fields: dict[str, str], invalid: Invalid) -> Draft:
    faults = {key.rpartition(".")[2]: " ".join(texts) for key, texts in invalid.fields.items()}
    errors = {name: text for name, text in faults.items() if name in fields and name != "rules"}
    problem = " ".join(text for name, text in faults.items() if name not in errors)
    return Draft(FORM, fields, errors, problem, invalid.status)


def _shown(rule: Rule, linter: Linter) -> ShownRule:
    data = rule.model_dump(mode="json")
    return ShownRule(
        rule.verdict, wording.calls_in_words(data), wording.terms_in_words(data), capped(linter.rule_warnings(rule))
    )


def _sent_layers(config: Config, id: int, linter: Linter) -> list[dict[str, Any]]:
    """Of each, its rules, and the settings in which it forbids anything."""
    layers = []
    for layer in config.agents[id].layers[1:]:
        sent = with_names(layer.policy, _names(config)).model_dump(mode="json", exclude={"rules"})
        settings = wording.changes_between(OPEN.model_dump(mode="json"), sent)
        layers.append({"rules": [_shown(rule, linter) for rule in layer.policy.rules], "settings": settings})
    return layers


def _names(config: Config) -> dict[int, str]:
    return {agent.id: name for name, agent in config.agents_by_name.items()}
