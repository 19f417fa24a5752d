"""Listing and editing suites, and adding a run to one. A suite is run from its agent's editor."""

from collections.abc import Sequence

from django.db.models.functions import Substr
from django.http import QueryDict

from handrail_server.agents.config.cache import current_config
from handrail_server.dashboard.pages.base.forms.form import submitting
from handrail_server.dashboard.pages.base.responses import Page, Redirect
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.suites.forms import ChecksForm, SuiteForm, TypedCheck, by_field
from handrail_server.runs.evals.models import Suite
from handrail_server.runs.evals.queries import list_evals, serialize_eval
from handrail_server.runs.evals.suites import actions, queries
from handrail_server.runs.evals.suites.schema import read_checks
from handrail_server.runs.evals.suites.suggestions import suggest_checks
from handrail_server.runs.models import Run
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.roles import Permission

_SECTION = "evals"
_EVALS_SHOWN = 5
_MESSAGE_CHARS = 200


def suite_list(visit: Visit) -> Page:
    return Page("suites/list.html", "Suites", _SECTION, {"suites": visit.paginate(queries.list_suites(visit.actor))})


def suite_page(visit: Visit, id: int) -> Page:
    suite, rows = queries.get_suite(visit.actor, id), visit.paginate(queries.list_runs(visit.actor, id), size=20)
    runs = Run.objects.filter(id__in=[row.run_id for row in rows])
    messages = dict(runs.values_list("id", Substr("user_message", 1, _MESSAGE_CHARS)))
    entries = [(row, messages.get(row.run_id), read_checks(row.checks)) for row in rows]
    context = {
        "suite": suite,
        "rows": rows,
        "entries": entries,
        "evals": [serialize_eval(eval) for eval in list_evals(visit.actor).filter(suite=id)[:_EVALS_SHOWN]],
        "needs_judge": not suite.judge and any(check.kind == "rubric" for *_, checks in entries for check in checks),
        "why_not_run": _why_not_run(visit, suite, bool(rows)),
    }
    return Page("suites/suite.html", suite.name, _SECTION, context, fragments=("suites/evals.html",))


def _why_not_run(visit: Visit, suite: Suite, has_runs: bool) -> str:
    if suite.agent.removed_at:
        return "Its agent was removed."
    return visit.disabled_reason(Permission.ADMINISTER) or ("" if has_runs else "The suite has no runs.")


def editor(visit: Visit, id: int) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    suite = queries.get_suite(visit.actor, id)
    form = visit.submitted_as(SuiteForm) or SuiteForm(stored=actions.as_written(suite))
    form.set_choices("judge", [(name, "") for name in current_config(visit.tenant.id).models])
    context = {"form": form, "suite": suite, "cancel_url": visit.url("suite", id)}
    return Page("suites/settings.html", f"Settings of {suite.name}", _SECTION, context)


def save(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    visit.actor.require(Permission.ADMINISTER)
    form = SuiteForm(posted, stored=actions.as_written(queries.get_suite(visit.actor, id)))
    with submitting(form, visit.here()) as changes:
        saved = actions.save_suite(visit.actor, id, changes)
    return Redirect(visit.url("suite", id), f"Saved {saved.name}.")


def delete(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    return Redirect(visit.url("suites"), f"Deleted {actions.delete_suite(visit.actor, id).name}.")


def new_run(visit: Visit, id: int) -> Page:
    run, form = _checks_form(visit, id, None, None)
    holding = Suite.objects.filter(tenant=visit.tenant, runs__run_id=id).order_by("name")
    context = {"run": run, "form": visit.submitted_as(ChecksForm) or form, "holding": holding}
    return Page("suites/checks.html", f"Add run #{id} to a suite", _SECTION, context)


def add_run(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    """A run that is in the suite already keeps its checks, and gains these."""
    run, form = _checks_form(visit, id, None, posted)
    with submitting(form, visit.here()) as values:
        typed = form.typed_checks()
        if suite := queries.list_suites(visit.actor).filter(name=values["suite"]).first():
            if suite.agent_id != run.agent_id:
                raise Invalid.field("suite", f"is for another agent, '{suite.agent.name}'. Choose another name.")
            stored = suite.runs.filter(run_id=id).values_list("checks", flat=True).first() or []
            typed = [*(TypedCheck(check, "checks") for check in stored), *typed]
        try:
            suite = suite or _create_for(visit, values["suite"], run, typed)
        except Invalid as invalid:
            raise by_field(invalid, typed) from None
        _set_checks(visit, suite, id, typed)
    return _after_saving(visit, posted, suite, id, f"Added run #{id} to {suite.name}.")


def _create_for(visit: Visit, name: str, run: Run, typed: Sequence[TypedCheck]) -> Suite:
    """A refused check must not leave an empty suite behind."""
    actions.parse_checks(visit.actor, run.id, {"checks": [each.check for each in typed]})
    return actions.save_suite(visit.actor, None, {"name": name, "agent": run.agent_id})


def checks_editor(visit: Visit, id: int, run_id: int) -> Page:
    run, form = _checks_form(visit, run_id, id, None)
    context = {"run": run, "form": visit.submitted_as(ChecksForm) or form, "suite": queries.get_suite(visit.actor, id)}
    return Page("suites/checks.html", f"Checks of run #{run_id}", _SECTION, context)


def save_checks(visit: Visit, posted: QueryDict, id: int, run_id: int) -> Redirect:
    form, suite = _checks_form(visit, run_id, id, posted)[1], queries.get_suite(visit.actor, id)
    with submitting(form, visit.here()):
        _set_checks(visit, suite, run_id, form.typed_checks())
    return _after_saving(visit, posted, suite, run_id, f"Saved the checks of run #{run_id}.")


def remove_run(visit: Visit, posted: QueryDict, id: int, run_id: int) -> Redirect:
    actions.remove_run(visit.actor, id, run_id)
    return Redirect(visit.url("suite", id), f"Removed run #{run_id}.")


def _checks_form(visit: Visit, run_id: int, suite_id: int | None, posted: QueryDict | None) -> tuple[Run, ChecksForm]:
    visit.actor.require(Permission.ADMINISTER)
    stored = None if suite_id is None else read_checks(queries.get_run(visit.actor, suite_id, run_id).checks)
    run, steps = queries.recording_of(visit.actor, run_id)
    names = list(Suite.objects.filter(agent=run.agent_id).order_by("name").values_list("name", flat=True))
    return run, ChecksForm(posted, stored, suggest_checks(steps), actions.known_tools(run, steps), names)


def _set_checks(visit: Visit, suite: Suite, run_id: int, typed: Sequence[TypedCheck]) -> None:
    try:
        actions.set_checks(visit.actor, suite.id, run_id, {"checks": [each.check for each in typed]})
    except Invalid as invalid:
        raise by_field(invalid, typed) from None


def _after_saving(visit: Visit, posted: QueryDict, suite: Suite, run_id: int, notice: str) -> Redirect:
    url = visit.url("suite-checks", suite.id, run_id) if posted.get("then") == "more" else visit.url("suite", suite.id)
    return Redirect(url, notice)
