"""Routes for suites: saved runs with checks. `POST /evals` runs one."""

from typing import Annotated, Any

from ninja import Body, Query, Router
from pydantic import Field

from handrail_server.agents.files.drafts import FileDraft, draft_from
from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.idempotency import idempotent
from handrail_server.dashboard.api.conventions.paging import OptionalPaging, Page, paginate
from handrail_server.dashboard.api.conventions.parsing import documented_as, partial_schema
from handrail_server.dashboard.api.conventions.responses import LIVE, READ_ONLY, Data, Deleted
from handrail_server.runs.evals.suites import actions, queries
from handrail_server.runs.evals.suites.queries import SuiteRun
from handrail_server.runs.evals.suites.schema import WrittenChecks, WrittenSuite
from handrail_server.runs.evals.suites.suggestions import SuggestedCheck, suggest_checks
from handrail_server.tenants.base.schemas import TimestampedSchema
from handrail_server.tenants.roles import Permission

router = Router(tags=["suites"])

_New = Annotated[dict[str, Any], documented_as(WrittenSuite)]
_Change = Annotated[dict[str, Any], documented_as(partial_schema(WrittenSuite))]
_Checks = Annotated[dict[str, Any], documented_as(WrittenChecks)]


class Suite(TimestampedSchema):
    name: str
    agent: str
    agent_id: Annotated[int, READ_ONLY]
    judge: str | None
    max_cost_usd: str | None
    runs: Annotated[int, Field(description="How many runs it has."), LIVE]
    checks: Annotated[int, Field(description="How many checks those runs have."), LIVE]


class SuiteFilters(OptionalPaging):
    agent_id: int | None = None
    name: str | None = None


@router.get("/suites", response=Page[Suite])
def list_suites(request: Request, filters: Query[SuiteFilters]) -> Page[Suite]:
    found = queries.list_suites(request.auth, filters.agent_id).order_by("id")
    rows, meta = paginate(found if filters.name is None else found.filter(name=filters.name), filters)
    return Page(data=[_serialize(row) for row in rows], meta=meta)


@router.post("/suites", response={201: Data[Suite]})
@idempotent
def create_suite(request: Request, body: Body[_New]) -> Data[Suite]:
    return Data(data=_serialize(actions.save_suite(request.auth, None, body)))


@router.get("/suites/{int:id}", response=Data[Suite])
def get_suite(request: Request, id: int) -> Data[Suite]:
    return Data(data=_serialize(queries.get_suite(request.auth, id)))


@router.put("/suites/{int:id}", response=Data[Suite])
def update_suite(request: Request, id: int, body: Body[_Change]) -> Data[Suite]:
    """Changes only the keys that the body has."""
    return Data(data=_serialize(actions.save_suite(request.auth, id, body)))


@router.delete("/suites/{int:id}", response=Deleted)
def delete_suite(request: Request, id: int) -> Deleted:
    """Its runs stay, but retention no longer spares them."""
    actions.delete_suite(request.auth, id)
    return Deleted()


@router.post("/suites/{int:id}/draft", response=Data[FileDraft])
def read_suite_draft(request: Request, id: int, body: Body[dict[str, Any]]) -> Data[FileDraft]:
    """Takes the same document as `POST /apply`, and returns the `changes` for an eval. It saves nothing."""
    request.auth.require(Permission.RUN_SUITES)
    return Data(data=draft_from(request.auth, body, queries.get_suite(request.auth, id).agent_id))


@router.get("/suites/{int:id}/runs", response=Page[SuiteRun])
def list_suite_runs(request: Request, id: int, paging: Query[OptionalPaging]) -> Page[SuiteRun]:
    rows, meta = paginate(queries.list_runs(request.auth, id), paging)
    return Page(data=[queries.serialize_run(row) for row in rows], meta=meta)


@router.get("/suites/{int:id}/runs/{int:run_id}", response=Data[SuiteRun])
def get_suite_run(request: Request, id: int, run_id: int) -> Data[SuiteRun]:
    return Data(data=queries.serialize_run(queries.get_run(request.auth, id, run_id)))


@router.put("/suites/{int:id}/runs/{int:run_id}", response=Data[SuiteRun])
def set_suite_run(request: Request, id: int, run_id: int, body: Body[_Checks]) -> Data[SuiteRun]:
    """Adds the run to the suite if it isn't there, and replaces its checks."""
    return Data(data=queries.serialize_run(actions.set_checks(request.auth, id, run_id, body)))


@router.delete("/suites/{int:id}/runs/{int:run_id}", response=Deleted)
def remove_suite_run(request: Request, id: int, run_id: int) -> Deleted:
    actions.remove_run(request.auth, id, run_id)
    return Deleted()


@router.get("/runs/{int:id}/suggested-checks", response=Data[list[SuggestedCheck]])
def list_suggested_checks(request: Request, id: int) -> Data[list[SuggestedCheck]]:
    """Ready-made checks for the run's calls that a person denied or edited."""
    return Data(data=suggest_checks(queries.recording_of(request.auth, id)[1]))


def _serialize(row: Any) -> Suite:
    copied = {name: getattr(row, name) for name in ("id", "agent_id", "inserted_at", "updated_at")}
    return Suite(**copied, **actions.as_written(row), runs=row.run_count, checks=row.check_count)
