"""Making a token, and what a token may do. Each action checks the token's scope, and then calls the one for keys."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from handrail_server.agents.actions import agent_names
from handrail_server.runs.actions import asks, control, messages
from handrail_server.runs.queries import token_scope
from handrail_server.tenants.base.end_users import EndUser
from handrail_server.tenants.base.errors import Conflict, Forbidden, Invalid, NotFound
from handrail_server.tenants.base.idempotency import IdempotencyKey
from handrail_server.tenants.base.lookup import MAX_ID
from handrail_server.tenants.base.schemas import StrictSchema, parse, suggest
from handrail_server.tenants.keys import user_tokens
from handrail_server.tenants.keys.user_tokens import Token
from handrail_server.tenants.models import Role, UserToken
from handrail_server.tenants.roles import Actor, Permission

_FileIds = Annotated[list[str], Field(max_length=1000)]


class NewToken(StrictSchema):
    user: EndUser
    agents: Annotated[list[str | int], Field(min_length=1, max_length=100, description="Names or ids.")]
    expires_in: Annotated[int, Field(ge=1, le=24 * 3600, description="In seconds.")] = 3600


class TokenMessage(StrictSchema):
    content: str
    files: _FileIds = []
    conversation_key: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """Shorter than a key's, to leave room for the user's prefix."""
    if_busy: Literal["reject", "queue", "steer"] | None = None


class TokenReply(StrictSchema):
    answer: str
    ask_id: int | None = None
    files: _FileIds = []


def create_token(actor: Actor, new: NewToken) -> tuple[UserToken, str]:
    """Returns the token and its secret. It is tied to the agents' ids, because a name can pass to another agent."""
    actor.require(Permission.SEND)
    names = agent_names(actor.tenant)
    ids: dict[str | int, int] = {key: id for id, name in names.items() for key in (id, name)}
    for agent in new.agents:
        if agent not in ids:
            advice = f" {suggest(agent, names.values())}" if isinstance(agent, str) else ""
            raise Invalid.field("agents", f"this tenant has no agent {str(agent)[:100]!r}.{advice}")
    return user_tokens.create_token(actor, new.user, sorted({ids[agent] for agent in new.agents}), new.expires_in)


def send_message(token: Token, agent_id: int, message: TokenMessage, idempotency_key: IdempotencyKey | None) -> int:
    token_scope.require_agent(token, agent_id)
    token_scope.require_own_files(token, message.files)
    full = parse(messages.NewMessage, {**message.model_dump(), "user": token.user})
    with hiding_causes("agent", "The agent can't take a message in this conversation now."):
        return messages.send_message(token.actor, agent_id, full, idempotency_key)


def reply(token: Token, run_id: int, given: TokenReply, idempotency_key: IdempotencyKey | None) -> int:
    run = token_scope.get_run(token, run_id)
    token_scope.require_own_files(token, given.files)
    if (id := given.ask_id) is not None and not (
        0 < id <= MAX_ID and token_scope.questions_for_user([run.id]).filter(id=id).exists()
    ):
        raise token_scope.not_found("question")
    conflict = "That question is closed." if id else "This run has no open question, or several. Give an `ask_id`."
    with hiding_causes("run", conflict):
        return asks.reply(token.actor, run.id, given.answer, id, idempotency_key, given.files)


def decide(
    token: Token, ask_id: int, approve: bool, reason: str | None = None, idempotency_key: IdempotencyKey | None = None
) -> int:
    """Confirms or declines a call. Returns the id of the root run, because a token can't read a child's."""
    ask = token_scope.get_confirmation(token, ask_id)
    assert token.user, "only a run with a user has confirmations"
    with hiding_causes("confirmation", "That call no longer waits for your confirmation."):
        asks.decide_for_user(token.actor, token.user, ask.id, approve, reason, idempotency_key)
    return ask.root_run_id


def cancel_run(token: Token, run_id: int, idempotency_key: IdempotencyKey | None, *, interrupt: bool) -> int:
    """It never forces, because that would leave the outcome of a side effect unknown."""
    run, for_this_run = token_scope.get_run(token, run_id), replace(token.actor, role=Role.OPERATOR)
    with hiding_causes("run", "This run has already ended."):
        return control.cancel_run(for_this_run, run.id, False, idempotency_key, interrupt=interrupt)


@contextmanager
def hiding_causes(noun: str, conflict: str) -> Iterator[None]:
    """Replaces the errors of the actions for keys, which can name asks, approvers and models."""
    try:
        yield
    except NotFound:
        raise token_scope.not_found(noun) from None
    except (Conflict, Forbidden, Invalid) as error:
        if isinstance(error, Invalid) and error.fields.keys() <= {"answer", "reason", "files", "Idempotency-Key"}:
            raise Invalid(error.fields) from None
        if busy_with := error.details.get("run_id"):
            advice = "Wait for it to end, cancel it, or send `if_busy: queue`."
            raise Conflict(f"The conversation is busy with run {busy_with}. {advice}", run_id=busy_with) from None
        raise Conflict(conflict) from None
