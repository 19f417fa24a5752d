"""Reading evals and their cases, in the form that REST and the pages show."""

from datetime import datetime
from typing import Annotated, Any, Literal

from django.db.models import Min, QuerySet
from pydantic import Field

from handrail.wire import ToolMessage
from handrail_server.agents.config.cache import current_config
from handrail_server.runs.evals import models
from handrail_server.runs.evals.comparison import Comparer, Reply
from handrail_server.runs.evals.recordings import Step, read_steps
from handrail_server.runs.evals.review import error_of, judge_role, reply_of, step_error, verdict_of
from handrail_server.runs.evals.schema import (
    CaseReport,
    EvalEstimate,
    EvalFigures,
    EvalStatus,
    EvalTotals,
    JudgeVerdict,
    Outcome,
    Variant,
)
from handrail_server.runs.evals.suites.checking import unjudged
from handrail_server.runs.evals.suites.schema import CheckResult, read_checks
from handrail_server.runs.models import Run, Task
from handrail_server.runs.queries.status import why_unaffordable, why_unserved
from handrail_server.tenants.base.errors import NotFound
from handrail_server.tenants.base.lookup import MAX_ID, get_by_id
from handrail_server.tenants.base.money import cost_usd, usd_or_none
from handrail_server.tenants.base.schemas import ResponseSchema, TimestampedSchema
from handrail_server.tenants.models import Role
from handrail_server.tenants.roles import Actor, Permission


class Eval(TimestampedSchema):
    agent_id: int
    agent: str
    agent_version: Annotated[int, Field(description="The version that the draft is based on.")]
    suite: Annotated[str | None, Field(description="The name of the suite whose runs it replays.")]
    passed: Annotated[
        bool | None,
        Field(
            description="Whether it completed, and every check passed. Null without a suite, and while it is running."
        ),
    ]
    changes: dict[str, Any]
    model: str
    control: bool
    judge: str | None
    ignore: list[str]
    status: EvalStatus
    error: Annotated[str | None, Field(description="Why it ended before all cases were done.")]
    blocked_on: Annotated[str | None, Field(description="Why a running eval can't go on at present.")]
    totals: EvalTotals
    estimate: EvalEstimate
    cost_usd: Annotated[str | None, Field(description="What all of its calls were charged. Null if unpriced.")]
    max_cost_usd: str | None
    started_by: str
    ended_at: datetime | None


class EvalCase(ResponseSchema):
    run_id: int
    outcome: Annotated[Outcome | None, Field(description="Null until the case is done.")]
    control_outcome: Outcome | None
    error: str | None
    first_difference: Annotated[int | None, Field(description="The first step that differs.")]
    report: CaseReport | None
    checks: Annotated[list[CheckResult], Field(description="All of the run's checks, also if it has no report.")]


class StepInput(ResponseSchema):
    role: Literal["user", "tool"]
    tool: str | None
    content: Annotated[str, Field(description="Shortened if it is long.")]
    is_error: bool


class ComparedCall(ResponseSchema):
    name: str
    arguments: dict[str, Any]
    matched: Annotated[bool, Field(description="The recording has the same call. For a recorded call, the draft has.")]
    fault: Annotated[str | None, Field(description="Why the arguments could not be read.")] = None
    correction: Annotated[Literal["denied", "edited"] | None, Field(description="What a person did.")] = None
    edited_arguments: dict[str, Any] | None = None


class ComparedReply(ResponseSchema):
    text: str = ""
    calls: list[ComparedCall] = []
    is_cut: Annotated[bool, Field(description="The reply reached `max_tokens`.")] = False
    figures: EvalFigures = EvalFigures()
    outcome: Annotated[Outcome | None, Field(description="Null for the recording, and until the case is done.")] = None
    error: str | None = None
    verdict: JudgeVerdict | None = None


class ComparedStep(ResponseSchema):
    step: int
    inputs: Annotated[list[StepInput], Field(description="The recorded messages since the previous step.")]
    recorded: ComparedReply
    draft: Annotated[ComparedReply | None, Field(description="Null while there is no reply.")]
    control: ComparedReply | None


class EvalCaseSteps(EvalCase):
    steps: list[ComparedStep]


def list_evals(actor: Actor, agent_id: int | None = None, status: str | None = None) -> QuerySet[models.Eval]:
    """Newest first."""
    actor.require(Permission.READ_EVALS)
    evals = models.Eval.objects.filter(tenant=actor.tenant).defer("definition", "policy").order_by("-id")
    if agent_id is not None:
        evals = evals.filter(agent=agent_id) if 0 < agent_id <= MAX_ID else evals.none()
    return evals.filter(status=status) if status else evals


def get_eval(actor: Actor, id: int) -> models.Eval:
    return get_own_eval(actor, id) or get_by_id(list_evals(actor), actor.tenant, id, "eval")


def get_own_eval(actor: Actor, id: int) -> models.Eval | None:
    """The eval, if the actor is a `ci` key that has started it. Such a key may follow and cancel no other."""
    if actor.role is not Role.CI or not (actor.may(Permission.RUN_SUITES) and 0 < id <= MAX_ID):
        return None
    return models.Eval.objects.filter(tenant=actor.tenant, id=id, ci_key_id=actor.key_id or 0).first()


def list_cases(eval: models.Eval, outcome: Outcome | None = None) -> QuerySet[models.EvalCase]:
    cases = models.EvalCase.objects.filter(eval=eval).order_by("id")
    return cases.filter(outcome=outcome) if outcome else cases


def get_case(eval: models.Eval, run_id: int) -> models.EvalCase:
    if 0 < run_id <= MAX_ID and (case := eval.cases.filter(run_id=run_id).first()):
        return case
    raise NotFound("This eval has no case for a run with that id.")


def serialize_eval(eval: models.Eval) -> Eval:
    totals, config = EvalTotals.model_validate(eval.totals), current_config(eval.tenant_id)
    is_unpriced = eval.estimate["cost_usd"] is None
    spent = eval.settled_cost if eval.status == models.Eval.Status.COMPLETED else eval.spent()
    copied = ("id", "agent_id", "agent_version", "changes", "model", "judge", "ignore", "status", "error", "estimate")
    return Eval(
        **{name: getattr(eval, name) for name in (*copied, "started_by", "inserted_at", "updated_at", "ended_at")},
        agent=config.agents[eval.agent_id].name,
        control=eval.control_model is not None,
        blocked_on=_why_blocked(eval) if eval.status == models.Eval.Status.RUNNING else None,
        suite=eval.suite_name,
        passed=_has_passed(eval, totals),
        totals=totals,
        cost_usd=cost_usd(spent, 1, int(is_unpriced and not spent)),
        max_cost_usd=usd_or_none(eval.max_cost),
    )


def serialize_case(case: models.EvalCase) -> EvalCase:
    differences = case.report["differences"] if case.report else []
    return EvalCase.model_validate(
        {name: getattr(case, name) for name in ("run_id", "outcome", "control_outcome", "error", "report")}
        | {"first_difference": differences[0]["step"] if differences else None, "checks": _check_results(case)}
    )


def _has_passed(eval: models.Eval, totals: EvalTotals) -> bool | None:
    if totals.checks is None or eval.status == models.Eval.Status.RUNNING:
        return None
    return eval.status == models.Eval.Status.COMPLETED and totals.checks.all_passed


def _check_results(case: models.EvalCase) -> list[CheckResult]:
    if case.report:
        return [CheckResult.model_validate(each) for each in case.report.get("checks", ())]
    return unjudged(read_checks(case.checks), case.error or "The eval has not finished this run.")


def serialize_case_steps(eval: models.Eval, case: models.EvalCase) -> EvalCaseSteps:
    """The case with each recorded step beside the replies to it. It has no steps if it was never opened."""
    summary = serialize_case(case)
    calls = {(call.role, call.step): call for call in case.calls.all()}
    run = Run.objects.filter(tenant=eval.tenant_id, id=case.run_id).first() if calls else None
    steps = read_steps(run, case.last_sequence or 0)[0] if run else []
    comparer = Comparer(eval.ignore)
    changed: set[tuple[Variant, int]] = set()
    if report := summary.report:
        changed |= {("draft", each.step) for each in report.differences}
        changed |= {("control", each.step) for each in report.control_differences}

    def compared(variant: Variant, step: Step) -> ComparedReply | None:
        call, question = calls.get((variant, step.number)), calls.get((judge_role(variant), step.number))
        if (reply := reply_of(call)) is None:
            return ComparedReply(outcome="error", error=error) if call and (error := error_of(call)) else None
        shown = _compared_reply(comparer, reply, step.reply)
        shown.verdict = verdict_of(question)
        if (variant, step.number) in changed:
            shown.outcome = "changed"
        elif report:
            shown.error = step_error(step, call, question)
            shown.outcome = "error" if shown.error else "same"
        return shown

    def recorded(step: Step) -> ComparedReply:
        shown = _compared_reply(comparer, step.reply, reply_of(calls.get(("draft", step.number))) or step.reply)
        for call, shown_call in zip(step.reply.calls, shown.calls, strict=True):
            if correction := step.corrections.get(call.id):
                shown_call.correction, shown_call.edited_arguments = correction.kind, correction.arguments
        return shown

    return EvalCaseSteps(
        **dict(summary),
        steps=[
            ComparedStep(
                step=step.number,
                inputs=[
                    StepInput(role="tool", tool=each.name, content=each.content, is_error=each.is_error)
                    if isinstance(each, ToolMessage)
                    else StepInput(role="user", tool=None, content=each.content, is_error=False)
                    for each in step.inputs
                ],
                recorded=recorded(step),
                draft=compared("draft", step),
                control=compared("control", step),
            )
            for step in steps
        ],
    )


def _compared_reply(comparer: Comparer, reply: Reply, other: Reply) -> ComparedReply:
    unmatched, calls = comparer.signatures(other), []
    for call, signature in zip(reply.calls, comparer.signatures(reply), strict=True):
        if matched := signature in unmatched:
            unmatched.remove(signature)
        fault = reply.faults.get(call.id)
        calls.append(ComparedCall(name=call.name, arguments=call.arguments, matched=matched, fault=fault))
    return ComparedReply(text=reply.text, calls=calls, is_cut=reply.is_cut, figures=reply.figures)


def _why_blocked(eval: models.Eval) -> str | None:
    config = current_config(eval.tenant_id)
    if config.suspended:
        return "The tenant is suspended."
    if pauses := config.pauses.of("tenant"):
        return str(pauses[0])
    queued = Task.objects.filter(id__in=eval.open_calls.values("task_id"), holder_id=None)
    for model, least in queued.values_list("name").annotate(Min("reserved")):
        if reason := why_unserved(config, model) or why_unaffordable(config, least):
            return reason
    return None
