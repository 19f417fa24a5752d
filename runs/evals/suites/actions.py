"""Creating, changing and deleting suites, and putting runs in them.

A check can quote its run. So audit entries count checks and never show them, and deleting a run deletes its checks.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from django.conf import settings
from django.db import transaction

from handrail.wire import SERVED_AGENT, to_json
from handrail_server.agents.config.cache import current_config
from handrail_server.agents.schema_checks.checker import require_usable_schema
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.evals.drafts import Draft
from handrail_server.runs.evals.models import Suite, SuiteRun
from handrail_server.runs.evals.recordings import StateCache, Step
from handrail_server.runs.evals.schema import MAX_RUNS
from handrail_server.runs.evals.selection import find_agent
from handrail_server.runs.evals.suites import queries
from handrail_server.runs.evals.suites.schema import Check, WrittenChecks, WrittenSuite, read_checks
from handrail_server.runs.models import Conversation, Run
from handrail_server.tenants import audit
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Conflict, Invalid, NotFound
from handrail_server.tenants.base.money import nanos_or_none, usd_or_none
from handrail_server.tenants.base.schemas import changed_keys, parse, suggest
from handrail_server.tenants.roles import Actor, Permission

_READ_ONLY = ("id", "agent_id", "runs", "checks", "inserted_at", "updated_at")


def as_written(suite: Suite) -> dict[str, Any]:
    cap = usd_or_none(suite.max_cost)
    return {"name": suite.name, "agent": suite.agent.name, "judge": suite.judge, "max_cost_usd": cap}


def save_suite(actor: Actor, id: int | None, data: Mapping[str, Any]) -> Suite:
    """Creates a suite, or changes the keys of `data` in the one with that id."""
    actor.require(Permission.ADMINISTER)
    config = current_config(actor.tenant.id)
    with transaction.atomic():
        pubsub.lock_config(actor.tenant.id)
        suite = Suite(tenant=actor.tenant) if id is None else queries.get_suite(actor, id)
        before = {} if id is None else as_written(suite)
        written = parse(WrittenSuite, before | {key: value for key, value in data.items() if key not in _READ_ONLY})
        if id is None:
            suite.agent_id = find_agent(config, written.agent).id
        elif written.agent not in (suite.agent_id, suite.agent.name):
            raise Invalid.field("agent", "can't be changed, because a suite holds the runs of one agent")
        if Suite.objects.filter(tenant=actor.tenant, name=written.name).exclude(id=id or 0).exists():
            raise Invalid.field("name", f"there is a suite '{written.name}' already")
        if written.judge and written.judge.startswith(SERVED_AGENT):
            raise Invalid.field("judge", "is a served agent, which runs its own tools. An eval must run none.")
        suite.name, suite.judge = written.name, written.judge
        suite.max_cost = nanos_or_none(written.max_cost_usd)
        if changed := changed_keys(before, after := as_written(suite)):
            suite.save()
            action = "suite.create" if id is None else "suite.update"
            audit.record(actor, action, f"suite:{suite.id}", **{key: after[key] for key in ("name", *changed)})
    return queries.get_suite(actor, suite.id)


def delete_suite(actor: Actor, id: int) -> Suite:
    """Its runs stay until retention takes them, and its evals keep their results."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        pubsub.lock_config(actor.tenant.id)
        suite = queries.get_suite(actor, id)
        audit.record(actor, "suite.delete", f"suite:{id}", name=suite.name, runs=suite.runs.count())
        Suite.objects.filter(id=id).delete()
    return suite


def parse_checks(
    actor: Actor, run_id: int, data: Mapping[str, Any], suite: Suite | None = None
) -> tuple[Run, list[dict[str, Any]]]:
    """The run, and its checks as they would be stored, each only once. Raises Invalid."""
    run, steps = queries.recording_of(actor, run_id, suite.agent_id if suite else None)
    given = {key: value for key, value in data.items() if key == "checks" or key not in queries.SuiteRun.model_fields}
    checks = parse(WrittenChecks, given).checks
    stored = suite.runs.filter(run_id=run_id).values_list("checks", flat=True).first() if suite else None
    _require_meaningful(run, steps, checks, kept=read_checks(stored))
    return run, list({to_json(check.as_written()): check.as_written() for check in checks}.values())


def set_checks(actor: Actor, suite_id: int, run_id: int, data: Mapping[str, Any]) -> SuiteRun:
    """Adds the run to the suite if it isn't there, and replaces its checks."""
    actor.require(Permission.ADMINISTER)
    suite = queries.get_suite(actor, suite_id)
    run, written = parse_checks(actor, run_id, data, suite)
    with transaction.atomic():
        pubsub.lock_config(actor.tenant.id)
        queries.get_suite(actor, suite_id)
        # Retention and erasure take this lock too, so neither deletes the run without seeing that a suite has it.
        if not Conversation.objects.select_for_update().filter(id=run.conversation_id).values_list("id"):
            raise NotFound(f"Run {run_id} has just been deleted.")
        row = suite.runs.filter(run_id=run_id).first()
        row = row or SuiteRun(suite=suite, run_id=run_id, conversation_id=run.conversation_id)
        if row.id is None and suite.runs.count() >= MAX_RUNS:
            raise Conflict(f"A suite can have at most {MAX_RUNS:,} runs. Remove one, or use another suite.")
        if row.id is None or changed_keys({"checks": row.checks}, {"checks": written}):
            action = "suite.add_run" if row.id is None else "suite.update_run"
            row.checks, row.check_count, row.added_by = written, len(written), row.added_by or actor.name
            row.save()
            audit.record(actor, action, f"suite:{suite_id}", name=suite.name, run=run_id, checks=len(written))
    return row


def remove_run(actor: Actor, suite_id: int, run_id: int) -> None:
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        pubsub.lock_config(actor.tenant.id)
        row = queries.get_run(actor, suite_id, run_id)
        audit.record(actor, "suite.remove_run", f"suite:{suite_id}", name=row.suite.name, run=run_id)
        row.delete()


def known_tools(run: Run, steps: Sequence[Step]) -> set[str]:
    """The tools that the run called, and those that the tenant or the agent has now."""
    config = current_config(run.tenant_id)
    called = (call.name for step in steps for call in step.reply.calls)
    return {*called, *BUILTINS, *config.tools, *(config.agents[run.agent_id].definition.frontend_tools or ())}


def _offered_tools(run: Run) -> set[str]:
    """With the tools that the run's caller had declared. This reads the whole conversation."""
    config, state = current_config(run.tenant_id), StateCache().steps_of(run, run.last_sequence)[-1].before
    draft = Draft(config, run.agent_id, config.agents[run.agent_id].definition, run.model)
    return {tool.name for tool in draft.prompt(state).tools}


def _impossible_arguments(run: Run, steps: Sequence[Step], check: Check) -> list[str]:
    """An error for each argument that the tool's schema forbids, and that the run never gave it."""
    tool = current_config(run.tenant_id).tools.get(check.tool or "")
    schema = tool.input_schema if tool else {}
    declared = schema.get("properties")
    if (
        schema.get("additionalProperties") is not False
        or "patternProperties" in schema
        or not isinstance(declared, dict)
    ):
        return []
    given = (name for step in steps for call in step.reply.calls if call.name == check.tool for name in call.arguments)
    known = {*declared, *given}
    unknown = [name for name, value in (check.arguments or {}).items() if name not in known and value is not None]
    return [f"{check.tool} takes no argument '{name}'. {suggest(name, known)}" for name in unknown[:5]]


def _require_meaningful(run: Run, steps: Sequence[Step], checks: Sequence[Check], kept: Sequence[Check]) -> None:
    """Refuses a new check that could never be judged or never fail, such as one that forbids a misspelled tool."""
    errors, tools = {}, known_tools(run, steps)
    if any(check.tool and check.tool not in tools for check in checks):
        tools |= _offered_tools(run)
    for index, check in enumerate(checks):
        if check in kept:
            continue
        if check.tool and check.tool not in tools:
            errors[f"checks.{index}.tool"] = [f"there is no tool '{check.tool}'. {suggest(check.tool, tools)}"]
        if wrong := _impossible_arguments(run, steps, check):
            errors[f"checks.{index}.arguments"] = wrong
        if check.step and all(step.number != check.step for step in steps):
            errors[f"checks.{index}.step"] = [f"the run has the steps {steps[0].number} to {steps[-1].number}"]
        if check.json_schema is not None:
            try:
                require_usable_schema(check.json_schema, settings.LIMITS)
            except ValueError as error:
                errors[f"checks.{index}.json_schema"] = [str(error)]
    if errors:
        raise Invalid(errors)
