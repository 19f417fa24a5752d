"""Reading suites and their runs."""

from datetime import datetime
from typing import Annotated

from django.db.models import Count, QuerySet, Sum
from pydantic import Field

from handrail_server.runs.evals import models
from handrail_server.runs.evals.recordings import REPLAYABLE, Step, read_steps, why_not_replayable
from handrail_server.runs.evals.suites.schema import Check, read_checks
from handrail_server.runs.models import Run
from handrail_server.runs.queries import access
from handrail_server.tenants.base.errors import Invalid, NotFound
from handrail_server.tenants.base.lookup import MAX_ID, get_by_id
from handrail_server.tenants.base.schemas import ResponseSchema, suggest
from handrail_server.tenants.models import Tenant
from handrail_server.tenants.roles import Actor, Permission


class SuiteRun(ResponseSchema):
    run_id: Annotated[int, Field(json_schema_extra={"readOnly": True})]
    checks: list[Check]
    added_by: Annotated[str, Field(json_schema_extra={"readOnly": True})]
    inserted_at: datetime
    updated_at: datetime


def list_suites(actor: Actor, agent_id: int | None = None) -> QuerySet[models.Suite]:
    """By name. Each has `run_count` and `check_count`."""
    if not actor.may(Permission.RUN_SUITES):
        actor.require(Permission.READ_EVALS)
    suites = models.Suite.objects.filter(tenant=actor.tenant).select_related("agent").order_by("name")
    if agent_id is not None:
        suites = suites.filter(agent=agent_id) if 0 < agent_id <= MAX_ID else suites.none()
    suites = suites.defer("agent__definition", "agent__policy", "agent__worker_policy")
    return suites.annotate(run_count=Count("runs"), check_count=Sum("runs__check_count", default=0))


def get_suite(actor: Actor, id: int) -> models.Suite:
    return get_by_id(list_suites(actor), actor.tenant, id, "suite")


def suite_named(tenant: Tenant, field: str, name: str) -> models.Suite:
    suites = models.Suite.objects.filter(tenant=tenant)
    if (suite := suites.filter(name=name).first()) is None:
        raise Invalid.field(
            field, f"there is no suite '{name}'. {suggest(name, suites.values_list('name', flat=True))}"
        )
    return suite


def list_runs(actor: Actor, suite_id: int) -> QuerySet[models.SuiteRun]:
    """In the order in which they were added. Checks can quote a run, so a `ci` key may not read them."""
    actor.require(Permission.READ_EVALS)
    return get_suite(actor, suite_id).runs.order_by("id")


def get_run(actor: Actor, suite_id: int, run_id: int) -> models.SuiteRun:
    runs = list_runs(actor, suite_id)
    if 0 < run_id <= MAX_ID and (found := runs.filter(run_id=run_id).first()):
        return found
    raise NotFound("This suite has no run with that id.")


def recording_of(actor: Actor, run_id: int, agent_id: int | None = None) -> tuple[Run, list[Step]]:
    """Raises Invalid unless the run can be replayed, and is that agent's if one is given."""
    actor.require(Permission.READ_EVALS)
    run = access.get_run(actor.tenant, run_id)
    if not Run.objects.filter(REPLAYABLE, id=run.id).exists() or agent_id not in (None, run.agent_id):
        raise Invalid.field("run_id", why_not_replayable(run, run.id, agent_id or run.agent_id))
    return run, read_steps(run, run.last_sequence)[0]


def serialize_run(row: models.SuiteRun) -> SuiteRun:
    copied = {name: getattr(row, name) for name in ("run_id", "added_by", "inserted_at", "updated_at")}
    return SuiteRun(**copied, checks=read_checks(row.checks))
