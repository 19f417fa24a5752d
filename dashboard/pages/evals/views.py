"""The list of evals, one eval with its cases, and one case step by step."""

from django.http import QueryDict

from handrail_server.agents import actions as agent_actions
from handrail_server.dashboard.pages.base.responses import Page, Redirect
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.evals import summary
from handrail_server.dashboard.pages.evals.drafts import draft_of
from handrail_server.dashboard.pages.evals.steps import ShownStep
from handrail_server.runs.evals import actions, queries
from handrail_server.runs.evals.comparison import Comparer
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.roles import Permission

_EVALS_PER_PAGE, _CASES_PER_PAGE, _STEPS_PER_PAGE = 25, 25, 5
_MAX_TOOLS, _MAX_STEP_LINKS = 8, 12


def eval_list(visit: Visit) -> Page:
    page = visit.paginate(queries.list_evals(visit.actor, visit.number("agent") or None), size=_EVALS_PER_PAGE)
    rows = [
        (eval, summary.state_of(eval), summary.headline(eval.totals), summary.dollars(eval.cost_usd))
        for eval in map(queries.serialize_eval, page)
    ]
    return Page("evals/page.html", "Evals", "evals", {"paging": page, "rows": rows}, ("evals/list.html",), evals=True)


def eval_page(visit: Visit, id: int) -> Page:
    row = queries.get_eval(visit.actor, id)
    eval = queries.serialize_eval(row)
    totals, is_running = eval.totals, eval.status == "running"
    if (show := visit.query.get("show", "")) not in summary.CASE_FILTERS:
        has_failing = totals.checks and (totals.checks.failed or totals.checks.unjudged)
        show = "failing" if has_failing else "changed" if totals.changed else "all"
    cases = visit.paginate(queries.list_cases(row).filter(summary.CASE_FILTERS[show]), size=_CASES_PER_PAGE)
    context = {
        "eval": eval,
        "state": summary.state_of(eval),
        "totals": totals,
        "headline": summary.headline(totals),
        "percent_done": totals.done * 100 // max(totals.cases, 1),
        "not_done": totals.cases - totals.done,
        "comparisons": summary.comparisons(totals),
        "effects": summary.side_effect_sums(totals),
        "tools": sorted(totals.side_effects, key=lambda each: -(each.gained + each.lost + each.altered))[:_MAX_TOOLS],
        "more_tools": max(len(totals.side_effects) - _MAX_TOOLS, 0),
        "corrections": [(summary.CORRECTION_TAGS[name], count) for name, count in totals.corrections if count],
        "stops": [(summary.STOP_TAGS[name], count) for name, count in totals.stopped_calls if count],
        "spent": summary.dollars(eval.cost_usd),
        "cap": eval.max_cost_usd and summary.dollars(eval.max_cost_usd),
        "draft": draft_of(row),
        "show": show,
        "narrowed": summary.NARROW_FILTERS.get(show),
        "paging": cases,
        "rows": summary.case_rows(visit, [queries.serialize_case(case) for case in cases], is_running),
    }
    fragments = ("evals/head.html", "evals/answer.html", "evals/cases.html")
    # Until a tab is chosen, the list goes over to the changed cases as soon as there are any.
    return Page("evals/eval.html", f"Eval #{id}", "evals", context, fragments, evals=True)


def case_page(visit: Visit, id: int, run_id: int) -> Page:
    """Shows a few steps from `?step`, or else from the first difference. With `?whole`, it shows one step in full."""
    row = queries.get_eval(visit.actor, id)
    stored = queries.get_case(row, run_id)
    eval, case = queries.serialize_eval(row), queries.serialize_case_steps(row, stored)
    failed = (step.step for step in case.steps if step.draft and step.draft.error)
    wanted = visit.number("step") or case.first_difference or next(failed, 0)
    start = next((index for index, step in enumerate(case.steps) if step.step == wanted), 0)
    whole = bool(visit.query.get("whole"))
    end, comparer = start + (1 if whole else _STEPS_PER_PAGE), Comparer(eval.ignore)
    show = visit.query.get("show", "")
    similar = queries.list_cases(row).filter(summary.CASE_FILTERS.get(show, summary.CASE_FILTERS["all"]))
    similar_runs = similar.values_list("run_id", flat=True)
    differences = [each.step for each in case.report.differences] if case.report else []
    context = {
        "eval": eval,
        "case": case,
        "row": summary.case_rows(visit, [case], eval.status == "running")[0],
        "steps": [
            ShownStep(step, case.report, comparer, has_control=eval.control, whole=whole)
            for step in case.steps[start:end]
        ],
        "checks": [(summary.CHECK_TAGS[check.result], check) for check in case.checks],
        "differences": differences[:_MAX_STEP_LINKS],
        "more_differences": max(len(differences) - _MAX_STEP_LINKS, 0),
        "earlier": start,
        "earlier_step": start and case.steps[max(start - _STEPS_PER_PAGE, 0)].step,
        "later": len(case.steps[end:]),
        "later_step": case.steps[end].step if case.steps[end:] else None,
        "previous_run": similar_runs.filter(id__lt=stored.id).last(),
        "next_run": similar_runs.filter(id__gt=stored.id).first(),
    }
    is_live = case.outcome is None
    fragments = ("evals/case_steps.html",)
    return Page("evals/case.html", f"Run #{run_id} in eval #{id}", "evals", context, fragments, evals=is_live)


def save(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    """Saves the draft's changes on top of the version that the page showed, and is refused if there is a newer one."""
    visit.actor.require(Permission.ADMINISTER)
    draft, back = draft_of(queries.get_eval(visit.actor, id)), visit.url("eval", id)
    agent = draft.agent
    if draft.why_not_save:
        return Redirect(back, f"Not saved. {draft.why_not_save}", failed=True)
    if draft.is_saved:
        return Redirect(back, f"Nothing has changed: version {agent.version} already has this draft.")
    try:
        if number_or_zero(posted.get("version", "")) != agent.version:
            raise agent_actions.VersionConflict(agent_actions.get_version(agent, agent.version))
        saved = agent_actions.update_agent(visit.actor, agent.id, draft.merged, seen_version=agent.version)
    except (Invalid, Conflict) as error:
        return Redirect(back, f"Not saved. {error.message}", failed=True)
    return Redirect(visit.url("agent", agent.id), f"Saved {saved.name} as version {saved.version}.")


def cancel(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    eval = actions.cancel_eval(visit.actor, id)
    notice = "Cancelled the eval." if eval.status == "cancelled" else "The eval had already ended."
    return Redirect(visit.url("eval", id), notice)


def delete(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    actions.delete_eval(visit.actor, id)
    return Redirect(visit.url("evals"), f"Deleted eval #{id}.")
