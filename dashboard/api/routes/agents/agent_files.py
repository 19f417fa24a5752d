"""Routes for applying and exporting agent files."""

from typing import Annotated, Any

from ninja import Body, Router
from pydantic import RootModel

from handrail_server.agents.files import export as file_export
from handrail_server.agents.files.apply import Applied, ApplyPlan
from handrail_server.agents.files.schema import AgentFile, json_schema
from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.etags import checks_preconditions, etag_of, if_unchanged
from handrail_server.dashboard.api.conventions.idempotency import idempotency_key_of, prepare_and_respond_once
from handrail_server.dashboard.api.conventions.parsing import documented_as
from handrail_server.dashboard.api.conventions.responses import Data
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.roles import Permission

router = Router(tags=["files"])


class Application(AgentFile):
    dry_run: bool = False


@router.post("/apply", response=Data[Applied])
@checks_preconditions
def apply_files(request: Request, body: Body[Annotated[dict[str, Any], documented_as(Application)]]) -> Data[Applied]:
    """Creates or updates everything in the document, matched by name. If any part fails, nothing is saved.

    Objects that the document doesn't name are left alone. `If-Match` takes the `ETag` of `GET /export`.
    """
    if not isinstance(dry_run := body.get("dry_run", False), bool):
        raise Invalid.field("dry_run", "must be true or false")
    document = {key: value for key, value in body.items() if key != "dry_run"}

    def make_plan() -> ApplyPlan:
        return ApplyPlan(request.auth, document, BUILTINS, dry_run=dry_run)

    def finish(plan: ApplyPlan) -> Data[Applied]:
        with if_unchanged(request, lambda: _export_state(request)):
            return Data(data=plan.finish())

    return prepare_and_respond_once(request.auth, idempotency_key_of(request), Data[Applied], make_plan, finish)


@router.get("/export", response=Data[dict[str, Any]])
@checks_preconditions
def export_files(request: Request) -> Data[dict[str, Any]]:
    """The tenant's policy, groups, models, skills and agents, in the form that `POST /apply` takes.

    No secret is included, and neither are the members of groups.
    """
    request.auth.require(Permission.READ)
    # The ETag is read first, so that it is never newer than the document.
    request.response_etag = etag_of(_export_state(request))
    return Data(data=file_export.export_document(request.auth))


@router.get("/agent-file.schema.json", auth=None)
def get_file_schema(request: Request) -> dict[str, Any]:
    """The JSON Schema of agent files, for editors. This route needs no API key."""
    return json_schema()


def _export_state(request: Request) -> RootModel[Any]:
    """The value behind the export's ETag. It changes whenever the export does, and is quick to read under a lock."""
    snapshot = file_export.TenantSnapshot.take(request.auth.tenant)
    return RootModel[Any]([snapshot.policy, snapshot.groups, snapshot.models, snapshot.stamps])
