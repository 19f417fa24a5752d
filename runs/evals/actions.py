"""Estimating, starting, cancelling and deleting evals."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from django.db import transaction
from django.db.models import F

from handrail.wire import SERVED_AGENT, Usage
from handrail_server.agents import actions as agent_actions
from handrail_server.agents.config.cache import current_config
from handrail_server.agents.config.snapshot import AgentConfig, Config
from handrail_server.agents.definition import Definition
from handrail_server.agents.models import Agent
from handrail_server.agents.policies.edits import PolicyEdit, config_with_edits
from handrail_server.agents.serializers import parse_agent
from handrail_server.policies.schema import Policy
from handrail_server.runs.engine.core.run_start import missing_model_error
from handrail_server.runs.engine.model.context_window import USUAL_BYTES_PER_TOKEN
from handrail_server.runs.evals import judge
from handrail_server.runs.evals.drafts import Draft
from handrail_server.runs.evals.lint import eval_warnings
from handrail_server.runs.evals.models import Eval, EvalCall, EvalCase, withdraw_queued
from handrail_server.runs.evals.queries import get_own_eval
from handrail_server.runs.evals.replay import models_of, unpriced_error
from handrail_server.runs.evals.schema import ControlTotals, EvalEstimate, EvalRequest, EvalTotals
from handrail_server.runs.evals.selection import Selection, find_agent, select_listed, select_runs
from handrail_server.runs.evals.suites import starting
from handrail_server.runs.queries.status import why_unserved
from handrail_server.tenants import audit
from handrail_server.tenants.base import clock, pubsub
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.base.lookup import get_by_id
from handrail_server.tenants.base.money import nanos_or_none, usd_or_none
from handrail_server.tenants.base.schemas import changed_keys, parse
from handrail_server.tenants.models import Role
from handrail_server.tenants.roles import Actor, Permission

MAX_RUNNING = 10
"""For each tenant."""
_CENT = 10**7
"""In nanodollars."""
_MIN_DEFAULT_CAP = 500 * _CENT
_MIN_TOKEN_CAP = 2_000_000
_CAP_PER_ESTIMATE = 3
"""A default cap is this many times the estimate."""
_CASES_AT_ONCE = 200

ChangesReader = Callable[[dict[str, Any], dict[str, Any] | None], dict[str, Any]]
"""Translates the keys that only REST has in an agent. It also gets the agent's present `model_config`."""


@dataclass
class PreparedEval:
    """A request that has passed all checks. `eval` is not saved yet."""

    eval: Eval
    selection: Selection
    estimate: EvalEstimate
    changed_keys: list[str]


def estimate_eval(actor: Actor, data: Mapping[str, Any], read_changes: ChangesReader | None = None) -> EvalEstimate:
    return prepare_eval(actor, data, read_changes).estimate


def start_eval(actor: Actor, data: Mapping[str, Any]) -> Eval:
    return start_prepared(actor, prepare_eval(actor, data))


def prepare_eval(actor: Actor, data: Mapping[str, Any], read_changes: ChangesReader | None = None) -> PreparedEval:
    """Checks an `EvalRequest`, finds its runs and estimates its cost. Call it outside any transaction."""
    starting.require_permission(actor, data.get("runs"))
    request, config = parse(EvalRequest, data), current_config(actor.tenant.id)
    agent = find_agent(config, request.agent)
    suite = starting.SuiteToRun.find(actor, agent, request.runs.suite) if request.runs.suite else None
    request = suite.fill_in(request) if suite else request
    stored = agent_actions.get_agent(actor.tenant, agent.id)
    definition, policy = _parse_draft(actor, config, stored, request.changes, read_changes)
    model = _checked_model(config, "changes.model", definition.model or config.default_model, agent)
    eval = Eval(
        tenant=actor.tenant,
        agent_id=agent.id,
        agent_version=agent.version,
        suite=suite.row if suite else None,
        suite_name=request.runs.suite,
        changes=request.changes,
        definition=definition.model_dump(mode="json"),
        policy=policy and policy.model_dump(mode="json"),
        model=model,
        control_model=_checked_model(config, "control", config.model_for(agent), agent) if request.control else None,
        judge=request.judge and _checked_model(config, "judge", request.judge, agent),
        ignore=request.ignore,
        max_cost=nanos_or_none(request.max_cost_usd),
        started_by=actor.name,
        ci_key_id=actor.key_id if actor.role is Role.CI else None,
    )
    if error := unpriced_error(config, models_of(eval), needs_prices=eval.max_cost is not None):
        raise Invalid.field("changes.model" if eval.max_cost is None else "max_cost_usd", error)
    if suite:
        selection = replace(select_listed(actor.tenant, agent.id, suite.run_ids), rubrics=suite.rubrics)
    else:
        selection = select_runs(actor.tenant, agent.id, request.runs)
    draft = Draft(config, agent.id, definition, model, policy)
    estimate = _estimate(config, eval, draft, selection, suite.ceiling if suite else None)
    estimate.warnings = eval_warnings(stored, eval, draft)
    eval.case_count, eval.estimate = len(selection.run_ids), estimate.model_dump()
    eval.totals = EvalTotals(cases=eval.case_count, control=ControlTotals() if request.control else None).model_dump()
    changed = changed_keys(agent.definition.model_dump(mode="json"), eval.definition) + (["policy"] if policy else [])
    return PreparedEval(eval, selection, estimate, changed)


def start_prepared(actor: Actor, prepared: PreparedEval) -> Eval:
    eval = prepared.eval
    eval.inserted_at = eval.updated_at = clock.now()
    with transaction.atomic():
        pubsub.lock_config(actor.tenant.id)
        if Eval.objects.filter(tenant=actor.tenant, status=Eval.Status.RUNNING).count() >= MAX_RUNNING:
            raise Conflict(f"{MAX_RUNNING} evals are running already. Wait until one ends, or cancel one.")
        checks = starting.copy_checks(eval, prepared.selection.run_ids) if eval.suite_id else {}
        eval.save()
        cases = (EvalCase(eval=eval, run_id=id, checks=checks.get(id)) for id in prepared.selection.run_ids)
        EvalCase.objects.bulk_create(cases, 500)
        audit.record(
            actor,
            "eval.start",
            f"eval:{eval.id}",
            agent_id=eval.agent_id,
            changed=prepared.changed_keys,
            models=list(dict.fromkeys(models_of(eval))),
            runs=eval.case_count,
            **({"suite": eval.suite_name} if eval.suite_id else {}),
            max_cost_usd=usd_or_none(eval.max_cost),
        )
        pubsub.announce(eval.tenant_id, "evals")
    return eval


def cancel_eval(actor: Actor, id: int) -> Eval:
    """Sends no more calls. The cases that are done keep their results. An eval that has ended stays as it is."""
    if (eval := get_own_eval(actor, id)) is None:
        actor.require(Permission.OPERATE)
        eval = get_by_id(Eval.objects.all(), actor.tenant, id, "eval")
    with transaction.atomic():
        if _cancel(actor, eval):
            audit.record(actor, "eval.cancel", f"eval:{id}", agent_id=eval.agent_id)
    return get_by_id(Eval.objects.all(), actor.tenant, id, "eval")


def delete_eval(actor: Actor, id: int) -> None:
    """Cancels the eval if it is running. What it has cost stays in the usage."""
    actor.require(Permission.ADMINISTER)
    eval = get_by_id(Eval.objects.all(), actor.tenant, id, "eval")
    with transaction.atomic():
        _cancel(actor, eval)
    # The calls hold most of the data. They go in short transactions, so that the writer never waits for long.
    case_ids = list(eval.cases.values_list("id", flat=True))
    for start in range(0, len(case_ids), _CASES_AT_ONCE):
        with transaction.atomic():
            EvalCall.objects.filter(case__in=(ids := case_ids[start : start + _CASES_AT_ONCE])).delete()
            EvalCase.objects.filter(id__in=ids).only("id").delete()
    with transaction.atomic():
        if Eval.objects.filter(id=id).delete()[0]:
            audit.record(actor, "eval.delete", f"eval:{id}", agent_id=eval.agent_id)
        pubsub.announce(eval.tenant_id, "evals")


def _cancel(actor: Actor, eval: Eval) -> bool:
    """False if the eval had already ended."""
    now, reason = clock.now(), f"Cancelled by {actor.name}."
    ending = {"status": Eval.Status.CANCELLED, "error": reason, "ended_at": now, "updated_at": now}
    if not Eval.objects.filter(id=eval.id, status=Eval.Status.RUNNING).update(revision=F("revision") + 1, **ending):
        return False
    withdraw_queued(eval.open_calls)
    pubsub.announce(eval.tenant_id, "evals")
    return True


def _parse_draft(
    actor: Actor, config: Config, stored: Agent, changes: dict[str, Any], read_changes: ChangesReader | None
) -> tuple[Definition, Policy | None]:
    """Checks the changes as a `PUT` would. The policy is None if they leave it as it is."""
    agent = config.agents[stored.id]
    try:
        if read_changes:
            changes = read_changes(changes, stored.definition.get("model_config"))
        written = parse_agent(changes, agent_actions.as_written(stored, agent_actions.agent_names(actor.tenant)))
    except Invalid as invalid:
        raise invalid.under("changes") from None
    policy = None
    if changes.get("policy"):
        try:
            edited = config_with_edits(config, [PolicyEdit(agent.id, changes["policy"])])
        except Invalid as invalid:
            raise invalid.under("changes.policy") from None
        policy = edited.agents[agent.id].layers[0].policy
    return Definition.model_validate(written.definition()), None if policy == agent.layers[0].policy else policy


def _checked_model(config: Config, field: str, model: str | None, agent: AgentConfig) -> str:
    if model is None:
        raise Invalid.field(field, missing_model_error(agent))
    if model.startswith(SERVED_AGENT):
        raise Invalid.field(field, f"'{model}' is a served agent, which runs its own tools. An eval must run none.")
    if model not in config.models and (reason := why_unserved(config, model)):
        raise Invalid.field(field, reason)
    return model


def _estimate(config: Config, eval: Eval, draft: Draft, selection: Selection, ceiling: int | None) -> EvalEstimate:
    """Also gives the eval its default caps. `ceiling` is the highest cap that the actor may have, in nanodollars."""
    current = Draft(config, eval.agent_id, config.agents[eval.agent_id].definition, eval.model)
    steps, now = max(selection.steps, 1), clock.now_ms()
    step = Usage(math.ceil(selection.input_tokens / steps), math.ceil(selection.output_tokens / steps))
    growth = (draft.prompt().size - current.prompt().size) // USUAL_BYTES_PER_TOKEN
    # Each model, with its number of calls and their average size.
    parts = [(eval.model, steps, Usage(max(step.input_tokens + growth, 1), step.output_tokens))]
    if eval.control_model:
        parts.append((eval.control_model, steps, step))
    if eval.judge:  # Most runs have one answer to compare.
        answers = (len(selection.run_ids) - selection.unusable) * len(parts) + selection.rubrics
        question, verdict = judge.TYPICAL_TOKENS
        parts.append((eval.judge, answers, Usage(question + 2 * step.output_tokens, verdict)))
    prices = [config.model_spec(model).price.cost(usage, now) for model, _, usage in parts]
    cost = sum((price or 0) * calls for price, (_, calls, _) in zip(prices, parts, strict=True))
    input_tokens = sum(calls * usage.input_tokens for _, calls, usage in parts)
    output_tokens = sum(calls * usage.output_tokens for _, calls, usage in parts)
    if eval.max_cost is None and any(price is not None for price in prices):
        eval.max_cost = max(math.ceil(_CAP_PER_ESTIMATE * cost / _CENT) * _CENT, _MIN_DEFAULT_CAP)
        eval.max_cost = min(eval.max_cost, ceiling or eval.max_cost)
    if None in prices:
        # Under a ceiling, a draft can't raise its own cap with a longer prompt.
        tokens = input_tokens + output_tokens - (0 if ceiling is None else steps * max(growth, 0))
        eval.max_total_tokens = max(_CAP_PER_ESTIMATE * tokens, _MIN_TOKEN_CAP)
    return EvalEstimate(
        runs=len(selection.run_ids),
        unusable_runs=selection.unusable,
        more_runs_match=selection.more_match,
        model_calls=sum(calls for _, calls, _ in parts),
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cost_usd=None if None in prices else usd_or_none(cost),
        max_cost_usd=usd_or_none(eval.max_cost),
        max_total_tokens=eval.max_total_tokens,
    )
