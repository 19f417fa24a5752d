"""Agent files."""

from typing import Annotated, Any

from ninja import Body, Router
from pydantic import RootModel

from handrail_server.agents.files import export as file_export
from handrail_server.agents.files.apply import Applied, ApplyPlan
from handrail_server.agents.files.schema import AgentFile, json_schema
from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.etags import checks_preconditions, etag_of, if_unchanged
from handrail_server.dashboard.api.conventions.idempotency import ticket_for
from handrail_server.dashboard.api.conventions.parsing import documented_as
from handrail_server.dashboard.api.conventions.responses import Data
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.tenants.base import idempotency
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.roles import Permission

router = Router(tags=["files"])


class Application(AgentFile):
    dry_run: bool = False


@router.post("/apply", response=Data[Applied])
@checks_preconditions
def apply_files(request: Request, body: Body[Annotated[dict[str, Any], documented_as(Application)]]) -> Data[Applied]:
    """Creates or changes, by name, all that the document holds, or nothing. What it doesn't name is left alone.

    `If-Match` takes the `ETag` of `GET /export`.
    """
    if not isinstance(dry_run := body.get("dry_run", False), bool):
        raise Invalid.field("dry_run", "must be true or false")
    document = {key: value for key, value in body.items() if key != "dry_run"}

    def rehearse() -> ApplyPlan:
        return ApplyPlan(request.auth, document, BUILTINS, dry_run=dry_run)

    def finish(rehearsal: ApplyPlan) -> Data[Applied]:
        with if_unchanged(request, lambda: _set_up(request)):
            return Data(data=rehearsal.finish())

    if (idempotency_key := ticket_for(request)) is None:
        return finish(rehearse())
    # The slow part stays outside the receipt's transaction.
    reply = idempotency.prepare_and_run_once(
        request.auth, idempotency_key, rehearse, lambda each: finish(each).model_dump_json()
    )
    return Data[Applied].model_validate_json(reply)


@router.get("/export", response=Data[dict[str, Any]])
@checks_preconditions
def export_files(request: Request) -> Data[dict[str, Any]]:
    """The tenant's policy, models, skills and agents, as `POST /apply` takes them. It holds no secret."""
    request.auth.require(Permission.READ)
    request.reply_etag = etag_of(_set_up(request))  # Read first, so that it is never newer than the document.
    return Data(data=file_export.export_document(request.auth))


@router.get("/agent-file.schema.json", auth=None)
def get_file_schema(request: Request) -> dict[str, Any]:
    """The JSON Schema of agent files, for editors. It takes no key."""
    return json_schema()


def _set_up(request: Request) -> RootModel[Any]:
    """What changes whenever the exported document does, and is quick to read under the tenant's lock."""
    snapshot = file_export.TenantSnapshot.take(request.auth.tenant)
    return RootModel[Any]([snapshot.policy, snapshot.models, snapshot.stamps])
