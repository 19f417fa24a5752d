"""The routes that a token may use. They have the paths of the routes for keys, but take and return less."""

import time
from functools import partial

from django.http import HttpRequest
from ninja import Body, Header, Query, Router, Status

from handrail_server.dashboard.api.conventions import idempotency as conventions
from handrail_server.dashboard.api.conventions.paging import OptionalPaging, Page, Paging, paginate, paginate_list
from handrail_server.dashboard.api.conventions.parsing import json_body
from handrail_server.dashboard.api.conventions.responses import Data, Deleted
from handrail_server.dashboard.api.for_tokens import presenters
from handrail_server.dashboard.api.for_tokens.presenters import (
    TokenAgent,
    TokenChatMessage,
    TokenConversation,
    TokenRun,
)
from handrail_server.dashboard.api.routes.runs.files import StoredFile
from handrail_server.dashboard.api.routes.runs.runs import Accepted, Event, EventWindow, Resumption, StreamStart
from handrail_server.dashboard.live import sse
from handrail_server.dashboard.server.downloads import FileContent
from handrail_server.dashboard.uploads import uploaded_file
from handrail_server.runs.actions import feedback
from handrail_server.runs.actions import for_tokens as actions
from handrail_server.runs.files import actions as file_actions
from handrail_server.runs.files import storage
from handrail_server.runs.queries import access, history, token_scope
from handrail_server.runs.queries.feedback import OwnFeedback, own_feedback
from handrail_server.tenants.base import idempotency
from handrail_server.tenants.base.schemas import StrictSchema
from handrail_server.tenants.keys import user_tokens
from handrail_server.tenants.keys.authentication import BearerToken
from handrail_server.tenants.keys.open_streams import StreamSlot
from handrail_server.tenants.keys.user_tokens import Token

router = Router()


class TokenRequest(HttpRequest):
    auth: Token


class TokenCancel(StrictSchema):
    interrupt: bool = False


class TokenApproval(StrictSchema):
    """It has no keys, because an end user can't edit a call."""


class TokenDenial(StrictSchema):
    reason: str | None = None


@router.get("/agents", response=Page[TokenAgent])
def list_agents(request: TokenRequest, paging: Query[OptionalPaging]) -> Page[TokenAgent]:
    rows, meta = paginate(token_scope.list_agents(request.auth), paging)
    return Page(data=[TokenAgent.model_validate(row) for row in rows], meta=meta)


@router.post("/agents/{int:id}/messages", response={202: Accepted})
def send_message(request: TokenRequest, id: int, body: Body[actions.TokenMessage]) -> Accepted:
    return Accepted(run_id=actions.send_message(request.auth, id, body, _idempotency_key(request)))


@router.get("/agents/{int:id}/messages", response=Page[TokenChatMessage])
def list_messages(
    request: TokenRequest, id: int, conversation_key: str, paging: Query[OptionalPaging]
) -> Page[TokenChatMessage]:
    conversation = token_scope.get_conversation(request.auth, id, conversation_key)
    rows, meta = paginate_list(presenters.transcript(conversation), paging)
    return Page(data=[TokenChatMessage.model_validate(row) for row in rows], meta=meta)


@router.get("/agents/{int:id}/conversations", response=Page[TokenConversation])
def list_conversations(request: TokenRequest, id: int, paging: Query[Paging]) -> Page[TokenConversation]:
    rows, meta = paginate(token_scope.list_conversations(request.auth, id).defer("state"), paging, by="-id")
    return Page(data=[presenters.present_conversation(request.auth, row) for row in rows], meta=meta)


@router.get("/agents/{int:id}/conversations/{path:key}", response=Data[TokenConversation])
def get_conversation(request: TokenRequest, id: int, key: str) -> Data[TokenConversation]:
    return Data(data=presenters.present_conversation(request.auth, token_scope.get_conversation(request.auth, id, key)))


@router.get("/agents/{int:id}/runs", response=Page[TokenRun])
def list_agent_runs(request: TokenRequest, id: int, paging: Query[Paging]) -> Page[TokenRun]:
    rows, meta = paginate(token_scope.list_runs(request.auth, id), paging, by="-id")
    return Page(data=presenters.present_runs(request.auth, rows), meta=meta)


@router.get("/runs/{int:id}", response=Data[TokenRun])
def get_run(request: TokenRequest, id: int) -> Data[TokenRun]:
    return Data(data=presenters.present_runs(request.auth, [token_scope.get_run(request.auth, id)])[0])


@router.get("/runs/{int:id}/events", response=Page[Event])
def list_run_events(request: TokenRequest, id: int, window: Query[EventWindow]) -> Page[Event]:
    run = token_scope.get_run(request.auth, id)
    rows, meta = paginate(history.list_events(run, window.after), window, by="sequence")
    shown = (presenters.present_event(run.started_by, event) for event in history.serialize_events(run, rows))
    return Page(data=[Event.model_validate(event) for event in shown if event], meta=meta)


@router.get("/runs/{int:id}/stream")
def stream_run_events(
    request: TokenRequest, id: int, start: Query[StreamStart], resumption: Header[Resumption]
) -> sse.EventStream:
    token, after = request.auth, start.after if resumption.last_event_id is None else resumption.last_event_id
    restriction = sse.Restriction(
        ends_at=time.monotonic() + token.seconds_left,
        authenticate=lambda bearer: user_tokens.authenticate(bearer.secret).actor,
        present=partial(presenters.present_event, token_scope.get_run(token, id).started_by),
        slot=StreamSlot(token),
    )
    head = access.get_run_head(token.tenant, id)
    return sse.EventStream(BearerToken(token.secret), token.actor, head, after, restriction)


@router.post("/runs/{int:id}/reply", response={202: Accepted})
def reply_to_run(request: TokenRequest, id: int, body: Body[actions.TokenReply]) -> Accepted:
    return Accepted(run_id=actions.reply(request.auth, id, body, _idempotency_key(request)))


@router.post("/asks/{int:id}/approve", response={202: Accepted})
def confirm_call(request: TokenRequest, id: int, body: Body[TokenApproval] = TokenApproval()) -> Accepted:
    return Accepted(run_id=actions.decide(request.auth, id, True, None, _idempotency_key(request)))


@router.post("/asks/{int:id}/deny", response={202: Accepted})
def decline_call(request: TokenRequest, id: int, body: Body[TokenDenial] = TokenDenial()) -> Accepted:
    return Accepted(run_id=actions.decide(request.auth, id, False, body.reason, _idempotency_key(request)))


@router.post("/runs/{int:id}/cancel", response={202: Accepted})
def cancel_run(request: TokenRequest, id: int, body: Body[TokenCancel] = TokenCancel()) -> Accepted:
    return Accepted(run_id=actions.cancel_run(request.auth, id, _idempotency_key(request), interrupt=body.interrupt))


@router.get("/runs/{int:id}/feedback", response=Page[OwnFeedback])
def list_run_feedback(request: TokenRequest, id: int, paging: Query[OptionalPaging]) -> Page[OwnFeedback]:
    rows, meta = paginate(own_feedback(request.auth.actor, token_scope.get_run(request.auth, id)), paging)
    return Page(data=[OwnFeedback.model_validate(row) for row in rows], meta=meta)


@router.post("/runs/{int:id}/feedback", response=Data[OwnFeedback])
def give_feedback(request: TokenRequest, id: int, body: Body[feedback.NewFeedback]) -> Data[OwnFeedback]:
    run = token_scope.get_run(request.auth, id)
    given = feedback.give_feedback(request.auth.actor, run.id, body, _idempotency_key(request))
    return Data(data=OwnFeedback.model_validate(given))


@router.delete("/runs/{int:id}/feedback", response=Deleted)
def withdraw_feedback(request: TokenRequest, id: int) -> Deleted:
    feedback.withdraw_feedback(request.auth.actor, token_scope.get_run(request.auth, id).id)
    return Deleted()


@router.post("/files", response={201: StoredFile}, openapi_extra={"requestBody": {}})
def upload_file(request: TokenRequest) -> Status[StoredFile]:
    token, upload = request.auth, uploaded_file(request)
    key = _idempotency_key(request, f"{storage.digest_of(upload)} {upload.name}")
    store = partial(file_actions.upload_for_user, token, upload)
    stored = conventions.prepare_and_respond_once(token.actor, key, StoredFile, store, StoredFile.model_validate)
    return Status(201, stored)


@router.get("/files/{id}", response=StoredFile)
def get_file(request: TokenRequest, id: str) -> StoredFile:
    return StoredFile.model_validate(token_scope.get_file(request.auth, id))


@router.delete("/files/{id}", response=Deleted)
def delete_file(request: TokenRequest, id: str) -> Deleted:
    file_actions.delete_unattached(token_scope.get_file(request.auth, id))
    return Deleted()


@router.get("/files/{id}/content")
def get_file_content(request: TokenRequest, id: str) -> FileContent:
    return FileContent(token_scope.get_file(request.auth, id))


def _idempotency_key(request: TokenRequest, digest: str | None = None) -> idempotency.IdempotencyKey | None:
    """Each user has their own keys, and they still count after the browser has got a new token."""
    if (key := conventions.header_of(request)) is None:
        return None
    token, body = request.auth, digest or json_body(request)
    route = f"{token.uploader} {request.path_info}"
    return idempotency.make_idempotency_key(token.actor, route, key, body, token.tenant.digest_key)
