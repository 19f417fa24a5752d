"""What a web page does in its user's conversation, beyond a token's REST routes.

It sends messages that have ids of its own, executes tools, and can leave a question unanswered.
"""

from collections.abc import Sequence
from contextlib import suppress

from handrail.wire import ReportedResult
from handrail_server.agents.config.snapshot import AgentConfig
from handrail_server.policies.schema import USER
from handrail_server.runs.actions import asks, callers, for_tokens, messages
from handrail_server.runs.engine.core.caller_requests import CallerRequest, CallerStart
from handrail_server.runs.engine.core.state import Call
from handrail_server.runs.models import Ask, Conversation, Run
from handrail_server.runs.queries import frontend_calls, token_scope
from handrail_server.runs.queries.access import RunHead
from handrail_server.runs.queries.ask_progress import recorded_approvals
from handrail_server.runs.tasks.queue import ConversationRef
from handrail_server.tenants.base.errors import Conflict, Invalid, NotFound
from handrail_server.tenants.base.idempotency import make_idempotency_key
from handrail_server.tenants.base.schemas import parse
from handrail_server.tenants.keys.user_tokens import Token


def find_conversation(token: Token, agent_id: int, key: str) -> Conversation | None:
    with suppress(NotFound):
        return token_scope.get_conversation(token, agent_id, key)
    return None


def send(
    token: Token,
    agent: AgentConfig,
    key: str,
    message_ids: tuple[str, ...],
    text: str,
    files: list[str],
    request: CallerRequest,
) -> None:
    """Starts a run, or joins the live one. The files must be the user's own, and `request` is from `frontend_tools`."""
    caller = CallerStart(request) if request.tools else None
    fields = {"files": files, "content": text, "conversation_key": key, "user": token.user, "if_busy": "steer"}
    message = parse(messages.NewMessage, fields)
    # The caller has found that the ids are new. This key covers a copy of the request that arrives at the same time.
    scope = f"{token.uploader} {agent.id} {key}"
    once = make_idempotency_key(token.actor, scope, message_ids[0], [message_ids, text], token.tenant.digest_key)
    try:
        with for_tokens.hiding_causes("agent", "The agent can't take a message in this thread now."):
            run_id = messages.send_message(
                token.actor, agent.id, message, once, frontend_calls.TRIGGER, caller=caller, message_ids=message_ids
            )
        is_id_taken = not Run.objects.filter(id=run_id).exists()  # It was sent before its thread was deleted.
    except Invalid as error:
        if not (is_id_taken := "Idempotency-Key" in error.fields):
            raise
    if is_id_taken:
        raise Conflict(f"The id {message_ids[0]!r} was used for an earlier message. Give each message its own.")


def take(token: Token, run: RunHead) -> tuple[Call, ...]:
    """The run must be one that a page of this user started."""
    with for_tokens.hiding_causes("run", "The run can't go on now."):
        return callers.take_calls(token.actor, _conversation_of(run), run.id, run.step)


def report(token: Token, run: RunHead, results: Sequence[ReportedResult], request: CallerRequest | None) -> None:
    """Closes the released calls of the run's step, if they are still open. `request` replaces the run's tools."""
    with suppress(Conflict):
        callers.report_results(token.actor, _conversation_of(run), run.id, run.step, results, request=request)


def cancel(token: Token, agent_id: int, key: str) -> bool:
    """Cancels the conversation's live run, without waiting for its model. Returns False if there is none."""
    if conversation := find_conversation(token, agent_id, key):
        with suppress(Conflict):
            for_tokens.cancel_run(token, conversation.run_id, None, interrupt=True)
            return True
    return False


def get_ask(token: Token, conversation_id: int, ask_id: int) -> Ask:
    """A question or a confirmation that is or was for the user, in one of the user's conversations."""
    runs = Run.objects.filter(conversation=conversation_id)
    question = token_scope.questions_for_user(runs.values_list("id", flat=True)).filter(id=ask_id).first()
    ask = question or token_scope.get_confirmation(token, ask_id)
    if not runs.filter(id=ask.root_run_id).exists():
        raise token_scope.not_found("confirmation")
    return ask


def users_decision(ask: Ask) -> str | bool | None:
    """The user's answer to a question, or whether they confirmed a call. None if they have done neither."""
    if ask.kind == "question":
        return ask.answer if token_scope.was_answered_by_user(ask) else None
    if ask.decided_by == USER and ask.status in ("approved", "denied"):
        return ask.status == "approved"
    return any(approval.by == USER for approval in recorded_approvals(ask)) or None


def skip_question(token: Token, ask: Ask) -> None:
    """`ask` is from `get_ask`."""
    with for_tokens.hiding_causes("question", "That question is closed."):
        asks.skip_question(token.actor, ask)


def _conversation_of(run: RunHead) -> ConversationRef:
    return ConversationRef(run.tenant_id, run.conversation_id, run.conversation_id)
