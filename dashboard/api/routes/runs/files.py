"""Routes that upload, download and list files, and the two with which a worker does so for its task."""

from functools import partial
from typing import Annotated

from ninja import Query, Router, Status
from pydantic import Field

from handrail_server.dashboard.api.conventions.authentication import Request, WorkerKey, WorkerRequest
from handrail_server.dashboard.api.conventions.etags import has_no_etag
from handrail_server.dashboard.api.conventions.idempotency import idempotency_key_of, prepare_and_respond_once
from handrail_server.dashboard.api.conventions.paging import OptionalPaging, Page, paginate_list
from handrail_server.dashboard.api.conventions.responses import Deleted
from handrail_server.dashboard.server.downloads import FileContent
from handrail_server.dashboard.uploads import uploaded_file
from handrail_server.runs.files import actions, queries, storage
from handrail_server.runs.queries import access
from handrail_server.tenants.base.schemas import ResponseSchema
from handrail_server.tenants.roles import Permission

router = Router(tags=["files"])

_BYTES = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"file": _BYTES}, "required": ["file"]}
_UPLOAD = {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}}
_DOWNLOAD = {"responses": {200: {"description": "The file's content.", "content": {"*/*": {"schema": _BYTES}}}}}


class StoredFile(ResponseSchema):
    id: str
    name: str
    media_type: str
    size: Annotated[int, Field(description="In bytes.")]


class RunFile(StoredFile):
    source: Annotated[str, Field(description="attached, tool, agent (its parent or a child) or history (in a fork).")]
    unread: Annotated[str | None, Field(description="Why the model could not be given the content, if so.")]


@router.post("/files", response={201: StoredFile}, openapi_extra=_UPLOAD)
def upload_file(request: Request) -> Status[StoredFile]:
    """Stores a file. Give its id in a message's `files` within 24 hours, or it expires."""
    request.auth.require(Permission.SEND)
    upload = uploaded_file(request)
    key = idempotency_key_of(request, f"{storage.digest_of(upload)} {upload.name}")
    # The file is stored outside the key's transaction, which on SQLite would hold up the writer.
    store = partial(actions.upload_file, request.auth, upload)
    return Status(201, prepare_and_respond_once(request.auth, key, StoredFile, store, StoredFile.model_validate))


@router.get("/files/{id}", response=StoredFile)
def get_file(request: Request, id: str) -> StoredFile:
    return StoredFile.model_validate(actions.get_file(request.auth, id))


@router.delete("/files/{id}", response=Deleted)
@has_no_etag
def delete_file(request: Request, id: str) -> Deleted:
    """Deletes an upload that no message has taken. Any other file is deleted with its conversations."""
    actions.delete_file(request.auth, id)
    return Deleted()


@router.get("/files/{id}/content", openapi_extra=_DOWNLOAD)
def get_file_content(request: Request, id: str) -> FileContent:
    return FileContent(actions.get_file(request.auth, id))


@router.get("/runs/{int:id}/files", response=Page[RunFile])
def list_run_files(request: Request, id: int, paging: Query[OptionalPaging]) -> Page[RunFile]:
    """The files that were attached to the run, made in it or passed to it, oldest first."""
    request.auth.require(Permission.READ)
    rows, meta = paginate_list(queries.files_of_run(access.get_run(request.auth.tenant, id)), paging)
    return Page(data=[RunFile.model_validate(row) for row in rows], meta=meta)


@router.get("/tasks/{task_id}/files/{id}/content", openapi_extra=_DOWNLOAD, auth=WorkerKey())
def get_task_file_content(request: WorkerRequest, task_id: str, id: str) -> FileContent:
    """For the worker that holds the task."""
    return FileContent(actions.get_task_file(request.auth, task_id, id))


@router.post("/tasks/{task_id}/files", response={201: StoredFile}, openapi_extra=_UPLOAD, auth=WorkerKey())
def upload_task_file(request: WorkerRequest, task_id: str) -> Status[StoredFile]:
    """For a worker that was sent a tool's or a served agent's call, while it is open. The result must name the file.

    A repeat stores another copy, whatever its `Idempotency-Key`. A copy that the result doesn't name expires.
    """
    return Status(
        201, StoredFile.model_validate(actions.upload_task_file(request.auth, task_id, uploaded_file(request)))
    )
