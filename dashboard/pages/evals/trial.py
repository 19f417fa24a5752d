"""Try on past runs: a second step of the agent's editor, which chooses runs, shows the estimate and starts an eval.

The editor's own fields stay in the form, hidden. So the draft is merged, checked and kept as any other edit is.
"""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.http import QueryDict

from handrail_server.agents import actions as agent_actions
from handrail_server.agents.definition import Definition
from handrail_server.agents.models import Agent
from handrail_server.agents.serializers import parse_agent
from handrail_server.dashboard.pages.agents.forms import SettingsForm, YamlForm
from handrail_server.dashboard.pages.agents.presenters import Diff, diff_definitions, model_choices
from handrail_server.dashboard.pages.base.forms.form import submitting
from handrail_server.dashboard.pages.base.responses import Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.evals.forms import SOURCES, TrialForm, estimate_digest
from handrail_server.runs.evals import actions, queries
from handrail_server.runs.evals.models import Eval
from handrail_server.runs.evals.schema import EvalEstimate
from handrail_server.runs.evals.suites.queries import list_suites
from handrail_server.tenants.base.errors import RequestError
from handrail_server.tenants.base.money import format_cents, format_usd, to_nanos
from handrail_server.tenants.roles import Permission
from handrail_server.workers.presence import presence

_MAX_ARGUMENT_CHOICES = 500


@dataclass
class Trial:
    """What the step shows."""

    form: TrialForm
    diff: Diff | None = None
    estimate: EvalEstimate | None = None
    estimated: str = ""
    """A digest of what was estimated. An eval starts only if the person has seen its estimate."""
    was_outdated: bool = False

    @property
    def cost(self) -> str:
        usd = self.estimate and self.estimate.cost_usd
        return f"About {format_usd(usd)}" if usd else "The cost is unknown"

    @property
    def cap(self) -> str:
        usd = self.estimate and self.estimate.max_cost_usd
        return format_usd(usd) if usd else ""

    @property
    def is_over_cap(self) -> bool:
        cost, cap = (self.estimate.cost_usd, self.estimate.max_cost_usd) if self.estimate else (None, None)
        return bool(cost and cap and Decimal(cost) > Decimal(cap))


def try_settings(visit: Visit, posted: QueryDict, id: int) -> Redirect | Redisplay:
    return _try(visit, posted, id, SettingsForm, "agent")


def try_yaml(visit: Visit, posted: QueryDict, id: int) -> Redirect | Redisplay:
    return _try(visit, posted, id, YamlForm, "agent-yaml")


def earlier_eval(visit: Visit, agent: Agent) -> Eval | None:
    """The eval whose draft the editor was opened with."""
    if not (visit.number("eval") and visit.actor.may(Permission.ADMINISTER)) or agent.removed_at:
        return None
    return queries.list_evals(visit.actor, agent.id).filter(id=visit.number("eval")).first()


def trial_to_show(visit: Visit, agent: Agent) -> Trial | None:
    """None while the editor shows its own fields. A link with `?suite=NAME` opens the step without an estimate."""
    trial = visit.result if isinstance(visit.result, Trial) else None
    if (
        visit.query.get("suite")
        and not (visit.submitted or agent.removed_at)
        and visit.actor.may(Permission.ADMINISTER)
    ):
        trial = Trial(TrialForm(source="suite", suite=visit.query["suite"]))
    if trial is None:
        return None
    online, suites = presence(visit.actor), [suite.name for suite in list_suites(visit.actor, agent.id)]
    left_out = {"same": not earlier_eval(visit, agent), "suite": not suites}
    trial.form.set_choices("source", [each for each in SOURCES.items() if not left_out.get(each[0])])
    trial.form.set_choices("suite", [(name, name) for name in suites])
    trial.form.set_choices("judge", model_choices(visit, online).items())
    arguments = [
        (f"{each.tool.name}.{name}", "")
        for each in online.tools()
        if each.source != "builtin" and isinstance(properties := each.tool.input_schema.get("properties"), dict)
        for name in properties
    ]
    trial.form.set_choices("ignore", arguments[:_MAX_ARGUMENT_CHOICES])
    if trial.estimate and trial.estimate.max_cost_usd and not trial.form["max_cost_usd"].value():
        default_cap = format_cents(to_nanos(Decimal(trial.estimate.max_cost_usd)))
        trial.form.fields["max_cost_usd"].widget.attrs["placeholder"] = default_cap
    return trial


def _try(
    visit: Visit, posted: QueryDict, id: int, kind: type[SettingsForm | YamlForm], route: str
) -> Redirect | Redisplay:
    visit.actor.require(Permission.ADMINISTER)
    agent = agent_actions.get_agent(visit.tenant, id)
    url = visit.url(route, id, chat=visit.query.get("chat"), eval=visit.query.get("eval"))
    editor = kind(posted, stored := Definition.model_validate(agent.definition))
    with submitting(editor, url):
        changes = editor.agent_changes
        current = agent_actions.as_written(agent, agent_actions.agent_names(visit.tenant))
        draft = Definition.model_validate(parse_agent(changes, current).definition())
    if posted.get("step") == "back":
        editor.has_draft = draft != stored
        return Redisplay(url, editor)
    earlier = earlier_eval(visit, agent)
    form = TrialForm(posted if "eval-source" in posted else _first_options(earlier))
    trial = Trial(form, diff_definitions(stored, draft))
    if form.is_valid():
        same = earlier.cases.values_list("run_id", flat=True) if earlier and form["source"].data == "same" else []
        request = {"agent": id, "changes": changes} | form.request(list(same))
        trial.estimated = estimate_digest(request)
        try:
            prepared = actions.prepare_eval(visit.actor, request)
            trial.estimate = prepared.estimate
            if posted.get("step") == "start" and posted.get("estimated") == trial.estimated:
                return Redirect(visit.url("eval", actions.start_prepared(visit.actor, prepared).id))
            trial.was_outdated = posted.get("step") == "start"
        except RequestError as error:
            form.add_refusal(error)
    editor.has_draft = True
    # Opening the step is no mistake, even if the first choice of runs matches none.
    editor.status = form.status if "eval-source" in posted else 200
    return Redisplay(url, editor, trial)


def _first_options(earlier: Eval | None) -> QueryDict:
    """The options that the step opens with, as though they had been posted. Another try repeats the earlier eval's."""
    values: dict[str, Any] = {"source": "week"}
    if earlier:
        values = {"source": "same", "control": earlier.control_model, "judge": earlier.judge, "ignore": earlier.ignore}
        if earlier.suite_name:
            values |= {"source": "suite", "suite": earlier.suite_name}
    shown, options = TrialForm(**values), QueryDict(mutable=True)
    for name in values:
        options[shown.add_prefix(name)] = shown[name].initial
    return options
