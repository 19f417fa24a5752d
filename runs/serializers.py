"""The JSON form of runs and asks, for the REST API and for notifications."""

from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any

from pydantic import Field

from handrail_server.runs import models
from handrail_server.runs.queries import status as status_queries
from handrail_server.runs.queries.ask_progress import AskProgress, Need, progress_of
from handrail_server.tenants.base.clock import to_datetime
from handrail_server.tenants.base.money import cost_usd
from handrail_server.tenants.base.schemas import ResponseSchema, TimestampedSchema
from handrail_server.tenants.roles import Actor, Permission

_MAX_NAMES = 50
_ERROR_CLASSES = {
    "transient": ("task_lost",),
    "validation": ("context_overflow", "invalid_output", "no_model", "agent_removed"),
    "policy": ("max_steps", "limit", "usage_limit", "user_budget", "unpriced", "denied", "cancelled"),
    "internal": ("internal_error",),
}
"""Norns' error classes, each with its failure reasons. Any other reason is an `external_dependency`."""

_Audience = Annotated[
    str | None,
    Field(description="Whom a question is for: user or staff. An approval that the end user confirms has user."),
]


class WaitingFor(ResponseSchema):
    ask_id: int
    kind: str
    audience: _Audience
    run_id: int
    question: str
    sentence: Annotated[str | None, Field(description="As in the ask. Show `arguments` beside it.")]
    arguments: Annotated[dict[str, Any] | None, Field(description="The call's arguments, if it has a `sentence`.")]
    choices: list[str] | None
    tool_call_id: str
    asked_at: datetime


class FailureInspector(ResponseSchema):
    """Why a run failed, in the terms that Norns' clients print."""

    error_class: Annotated[str, Field(description="external_dependency, transient, validation, policy or internal.")]
    error_code: Annotated[str, Field(description="The same as `failure_metadata.reason`.")]
    retry_decision: Annotated[str, Field(description="Always `terminal`: a run fails only after its last try.")] = (
        "terminal"
    )


class RunInput(ResponseSchema):
    user_message: str
    context: dict[str, Any] | None


class Run(TimestampedSchema):
    agent_id: int
    agent_version: int
    conversation_id: int
    parent_run_id: int | None
    root_run_id: int
    depth: int
    name: str
    model: str
    fallback_model: Annotated[str | None, Field(description="The latest fallback that answered in place of `model`.")]
    status: Annotated[str, Field(description="pending, running, waiting, completed or failed.")]
    state: Annotated[str, Field(description="More detailed than `status`.")]
    blocked_on: str | None
    trigger_type: str
    user: Annotated[str | None, Field(description="The end user for whom the run works.")]
    started_by: Annotated[
        str | None,
        Field(
            description="An e-mail address, or `key:`, `token:`, `schedule:` or `hook:` and a name. Null if unknown."
        ),
    ]
    input: RunInput
    metadata: dict[str, Any]
    output: str | None
    error: str | None
    failure_metadata: dict[str, Any]
    failure_inspector: Annotated[FailureInspector | None, Field(description="Null unless `status` is failed.")]
    step: int
    retry_count: int
    input_tokens: int
    output_tokens: int
    cost_usd: Annotated[str | None, Field(description="The run's own cost, without its children's. Null if unpriced.")]
    unpriced_calls: int
    requests: int
    tool_calls: int
    trace_id: str
    forked_from_run_id: int | None
    forked_from_step: int | None
    waiting_for: Annotated[WaitingFor | None, Field(description="The oldest open ask at or below the run.")]
    ended_at: datetime | None


class GivenApproval(ResponseSchema):
    by: str
    at: datetime


class UnmetRule(ResponseSchema):
    """A rule that is not satisfied yet."""

    approvers: Annotated[list[str], Field(description="As in the rule. If it is empty, any operator or admin will do.")]
    missing: Annotated[int, Field(description="How many more people must approve.")]
    can_approve: Annotated[
        list[str] | None, Field(description="Up to 50 of those who still can. Null unless the caller may decide calls.")
    ]


class TextSource(ResponseSchema):
    name: Annotated[str, Field(description="A tool's name, `@hook` or `@unknown`.")]
    run_id: Annotated[int | None, Field(description="The run that first read the text. It may have been deleted.")]


class Ask(TimestampedSchema):
    kind: Annotated[str, Field(description="question, approval, lost_call or limit.")]
    status: str
    run_id: int
    root_run_id: int
    agent: str
    user: Annotated[str | None, Field(description="The end user of the run that asked.")]
    started_by: Annotated[str | None, Field(description="Who started the run that asked.")]
    audience: _Audience
    question: str
    sentence: Annotated[
        str | None,
        Field(description="What the call does, from `describe`, as plain text. Show the arguments beside it."),
    ]
    choices: list[str] | None
    tool: str | None
    arguments: dict[str, Any] | None
    edited_arguments: Annotated[
        dict[str, Any] | None, Field(description="The arguments that ran, if an approver edited them.")
    ]
    reason: Annotated[str | None, Field(description="For an approval, the rule that asked.")]
    sources: Annotated[list[TextSource], Field(description="The sources that a rule's `after` matched.")]
    approvers: Annotated[list[list[str]], Field(description="The approvers of each matching rule that names any.")]
    approvals: Annotated[list[GivenApproval], Field(description="Who has approved, oldest first.")]
    needs: Annotated[list[UnmetRule], Field(description="What an open ask still needs.")]
    metadata: Annotated[dict[str, Any], Field(description="The metadata of the run that asked.")]
    expires_at: datetime | None
    answer: Annotated[str | None, Field(description="The answer, or the reason for a denial.")]
    decided_by: str | None
    on_behalf_of: str | None
    decided_at: datetime | None


def serialize_runs(tenant_id: int, runs: Sequence[models.Run]) -> list[Run]:
    statuses = status_queries.statuses_of(tenant_id, runs)
    return [_serialize_run(run, statuses[run.id]) for run in runs]


def serialize_asks(actor: Actor, asks: Sequence[models.Ask]) -> list[Ask]:
    """Includes what each ask still needs, under the policy in force now."""
    progress = progress_of(asks)
    return [serialize_ask(ask, progress[ask.id], with_names=actor.may(Permission.OPERATE)) for ask in asks]


def serialize_ask(ask: models.Ask, progress: AskProgress, *, with_names: bool) -> Ask:
    derived = {
        "approvals": [GivenApproval(by=each.by, at=to_datetime(each.at)) for each in progress.approvals],
        "needs": [_serialize_need(need, with_names) for need in progress.needs],
        "agent": ask.run.agent.name,
        "user": ask.run.user,
        "started_by": ask.run.started_by,
        "metadata": ask.run.metadata,
        "sources": ask.sources or [],
        "updated_at": ask.decided_at or ask.inserted_at,
    }
    return Ask.model_validate(
        {name: derived[name] if name in derived else getattr(ask, name) for name in Ask.model_fields}
    )


def _serialize_need(need: Need, with_names: bool) -> UnmetRule:
    names = need.can_approve[:_MAX_NAMES] if with_names else None
    return UnmetRule(approvers=list(need.requirement.approvers), missing=need.missing, can_approve=names)


def _inspect_failure(reason: str) -> FailureInspector:
    classes = (name for name, reasons in _ERROR_CLASSES.items() if reason in reasons)
    return FailureInspector(error_class=next(classes, "external_dependency"), error_code=reason)


def _serialize_run(run: models.Run, status: status_queries.RunStatus) -> Run:
    derived = {
        "status": status.status,
        "state": status.state,
        "blocked_on": status.blocked_on,
        "input": RunInput(user_message=run.user_message, context=run.context),
        "failure_metadata": {"reason": run.failure_reason, "step": run.step} if run.failure_reason else {},
        "failure_inspector": _inspect_failure(run.failure_reason) if run.failure_reason else None,
        "cost_usd": cost_usd(run.cost, run.requests, run.unpriced_calls),
        "waiting_for": status.waiting_for and status_queries.serialize_waiting_for(status.waiting_for),
    }
    return Run.model_validate(
        {name: derived[name] if name in derived else getattr(run, name) for name in Run.model_fields}
    )
