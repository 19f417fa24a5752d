"""Takes from a request what is new: the user's messages, the results of open calls, answers to interrupts, and tools.

A client sends its whole copy of the thread each time, and may have written any of it. So nothing else is read: no
other message, and no `state`, `context` or `forwardedProps`.
"""

import base64
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from ag_ui import core
from django.conf import settings
from django.core.exceptions import SuspiciousFileOperation
from django.core.files.uploadedfile import SimpleUploadedFile

from handrail.wire import FileRef, OfferedTool, ReportedResult
from handrail_server.agents.config.cache import current_config
from handrail_server.dashboard.protocols.ag_ui import threads
from handrail_server.dashboard.protocols.ag_ui.access import Access
from handrail_server.dashboard.protocols.ag_ui.errors import InterruptError
from handrail_server.dashboard.protocols.ag_ui.threads import Progress, Thread
from handrail_server.runs.actions import for_tokens, frontend, frontend_tools
from handrail_server.runs.files import actions as file_actions
from handrail_server.runs.models import Ask, File
from handrail_server.runs.queries import token_scope
from handrail_server.tenants.base.errors import Conflict, Invalid, NotFound
from handrail_server.tenants.base.schemas import parse
from handrail_server.tenants.keys.user_tokens import Token

_MAX_ID_CHARS = 200
_MAX_NEW_MESSAGES = 100

_Content = str | list[core.ContentPart]


@dataclass(frozen=True)
class Accepted:
    thread: Thread
    """As it is after the request's changes."""
    earlier_ids: frozenset[str]
    """The messages that the thread had before them."""
    has_input: bool
    """False if the request only asks what is new."""
    ignored_tools: list[str]


def parse_input(body: dict[str, Any]) -> core.RunAgentInput:
    given = parse(core.RunAgentInput, body)
    for name, id in (("threadId", given.thread_id), ("runId", given.run_id)):
        if not 0 < len(id) <= _MAX_ID_CHARS:
            raise Invalid.field(name, f"must have 1 to {_MAX_ID_CHARS} characters")
    return given


def accept(access: Access, given: core.RunAgentInput) -> Accepted:
    """Each change can be repeated, so a request that fails halfway can be sent again.

    The message is stored first. The model goes on once the last call or ask is closed, and should read it then.
    """
    token, before = access.token, threads.read_thread(access, given.thread_id)
    progress, declared = before.progress, list(map(_declared, given.tools or ()))
    request = frontend_tools.request_for(current_config(token.tenant.id), access.agent, declared)
    messages = _new_messages(given.messages, before)
    results = _results(given.messages, progress, may_be_partial=bool(messages))
    answers = _answers(token, given.resume or (), progress, must_cover=bool(messages))
    with _Attachments(token) as attachments:
        reported = [_reported(result, attachments) for result in results]
        if messages:
            text = "\n\n".join(filter(None, (_text_of(message.content) for message in messages)))
            files = [file.id for message in messages for file in attachments.of(message.content)]
            ids = tuple(message.id for message in messages)
            frontend.send(token, access.agent, access.key_of(given.thread_id), ids, text, files, request)
        if progress.run and progress.open_call_ids and (results or messages):
            frontend.report(token, progress.run, reported, None if given.tools is None else request)
    for answer in answers:
        _resolve(token, answer)
    has_input = bool(messages or results or given.resume)
    thread = threads.read_thread(access, given.thread_id, before) if has_input else before
    offered = {tool.name for tool in request.tools}
    ignored = [tool.name[:100] for tool in declared if tool.name not in offered][: frontend_tools.MAX_TOOLS]
    return Accepted(thread, frozenset(message.id for message in before.messages), has_input, ignored)


def _declared(tool: core.Tool) -> OfferedTool:
    """The protocol lets a tool without arguments have no schema, or an empty one. Providers want an object's."""
    schema = {} if tool.parameters is None else tool.parameters
    if not isinstance(schema, dict) or schema.get("type", "object") != "object":
        raise Invalid.field("tools", f"has {tool.name[:100]!r}, whose `parameters` are no JSON Schema of an object")
    return OfferedTool(tool.name, tool.description, {"type": "object", "properties": {}} | schema)


def _new_messages(messages: Sequence[core.Message], stored: Thread) -> list[core.UserMessage]:
    """Only those after the last reply count. Otherwise a page would send its whole copy of a deleted thread again."""
    new: dict[str, core.UserMessage] = {}
    for message in reversed(list(takewhile(lambda message: message.role != "assistant", reversed(messages)))):
        if not isinstance(message, core.UserMessage):
            continue
        if (id := message.id).startswith(threads.OWN_PREFIX):
            if all(each.id != id for each in stored.messages):
                raise Invalid.field("messages", f"has a new message whose id begins with '{threads.OWN_PREFIX}'")
        elif id in stored.user_texts:
            if _text_of(message.content) not in stored.user_texts[id]:
                raise Conflict(f"The message {id!r} is stored with another text. Send a change as a new message.")
        elif not 0 < len(id) <= _MAX_ID_CHARS:
            raise Invalid.field("messages", f"has an id that does not have 1 to {_MAX_ID_CHARS} characters")
        elif new.setdefault(id, message) != message:
            raise Invalid.field("messages", f"has two different messages with the id {id!r}")
        elif len(new) > _MAX_NEW_MESSAGES:
            raise Invalid.field("messages", f"has more than {_MAX_NEW_MESSAGES} new messages")
    return list(new.values())


def _results(messages: Sequence[core.Message], progress: Progress, *, may_be_partial: bool) -> list[core.ToolMessage]:
    open_ids = progress.open_call_ids
    found = {m.tool_call_id: m for m in messages if isinstance(m, core.ToolMessage) and m.tool_call_id in open_ids}
    if found and not may_be_partial and (missing := [id for id in open_ids if id not in found]):
        raise Invalid.field("messages", f"must answer all open calls together, and lacks {', '.join(missing)}")
    return list(found.values())


def _reported(result: core.ToolMessage, attachments: "_Attachments") -> ReportedResult:
    text = "\n".join(filter(None, (result.error, _text_of(result.content))))
    return ReportedResult(result.tool_call_id, text, bool(result.error), tuple(attachments.of(result.content)))


def _text_of(content: _Content) -> str:
    if isinstance(content, str):
        return content
    return "\n\n".join(part.text for part in content if isinstance(part, core.TextPart))


class _Attachments:
    """Stores the files that come inline. At the end it deletes those that nothing took, to free the user's room."""

    def __init__(self, token: Token) -> None:
        self._token = token
        self._uploaded: list[File] = []

    def __enter__(self) -> "_Attachments":
        return self

    def __exit__(self, *_: object) -> None:
        for file in self._uploaded:
            with suppress(Conflict):
                file_actions.delete_unattached(file)

    def of(self, content: _Content) -> list[FileRef]:
        parts = [] if isinstance(content, str) else [part for part in content if not isinstance(part, core.TextPart)]
        if len(parts) > settings.LIMITS.files_per_message:
            raise Invalid.field("files", f"has {len(parts)} files, and {settings.LIMITS.describe('files_per_message')}")
        return [self._file(part.source, part.metadata).ref for part in parts]

    def _file(self, source: core.PartSource, metadata: Any) -> File:
        if isinstance(source, core.FileSource) and source.provider in (None, threads.FILE_PROVIDER):
            return token_scope.get_file(self._token, source.value)
        if not isinstance(source, core.DataSource):
            advice = "Send its bytes as a `data` source, or the id from POST /files as a `file` source"
            raise Invalid.field("messages", f"has a file that is elsewhere, and Handrail fetches none. {advice}")
        try:
            data = base64.b64decode(source.value, validate=True)
        except ValueError:
            raise Invalid.field("messages", "has a `data` source whose value is not base64") from None
        name = metadata.get("filename") if isinstance(metadata, dict) else None
        upload = SimpleUploadedFile("attachment", data, source.mime_type)
        with suppress(SuspiciousFileOperation):  # Django refuses a name such as "..".
            upload.name = name if isinstance(name, str) and name else upload.name
        self._uploaded.append(file := file_actions.upload_for_user(self._token, upload))
        return file


@dataclass(frozen=True)
class _Answer:
    ask: Ask
    value: str | bool | None
    """The answer to a question, whether a call is confirmed, or None if the interrupt is cancelled."""


def _answers(
    token: Token, entries: Sequence[core.ResumeEntry], progress: Progress, *, must_cover: bool
) -> list[_Answer]:
    """Checks all entries before any takes effect, and leaves out those that have taken effect already."""
    by_id = {entry.interrupt_id: entry for entry in entries}
    if any(entry != by_id[entry.interrupt_id] for entry in entries):
        raise InterruptError("invalid_resume", "`resume` has two different answers to one interrupt.")
    if must_cover and (uncovered := [each.id for each in progress.interrupts if each.id not in by_id]):
        message = f"A new message needs a `resume` that answers or cancels these interrupts: {', '.join(uncovered)}."
        raise InterruptError("interrupts_open", message)
    if len(by_id) > settings.LIMITS.calls_per_turn + len(progress.interrupts):
        raise InterruptError("invalid_resume", "`resume` has more entries than the thread has had interrupts at once.")
    answers = (_answer(_find_ask(token, id, progress), entry) for id, entry in by_id.items())
    return [answer for answer in answers if not _is_done(answer)]


def _find_ask(token: Token, id: str, progress: Progress) -> Ask:
    with suppress(NotFound):
        if progress.run and id.isascii() and id.isdigit() and len(id) < 19:
            return frontend.get_ask(token, progress.run.conversation_id, int(id))
    raise InterruptError("unknown_interrupt", f"This thread has no interrupt {id[:100]!r}.")


def _answer(ask: Ask, entry: core.ResumeEntry) -> _Answer:
    if entry.status == "cancelled":
        return _Answer(ask, None)
    payload = entry.payload
    if ask.kind == "question":
        if isinstance(payload, str) and payload.strip() and (not ask.choices or payload in ask.choices):
            return _Answer(ask, payload)
        wanted = "one of its choices" if ask.choices else "a string that is not empty"
    else:
        # Any other key is refused. `editedArgs` would otherwise confirm a call that the user wanted changed.
        approved = payload["approved"] if isinstance(payload, dict) and payload.keys() == {"approved"} else payload
        if isinstance(approved, bool):
            return _Answer(ask, approved)
        wanted = '`{"approved": true}` or `{"approved": false}`'
    raise InterruptError("invalid_resume", f"The payload for interrupt {ask.id} must be {wanted}.")


def _is_done(answer: _Answer) -> bool:
    """Raises an error if the ask was closed in another way. Cancelling a closed ask is harmless."""
    ask = answer.ask
    if (given := frontend.users_decision(ask)) is None and ask.status == "open":
        return False
    if answer.value in (None, given):
        return True
    why = "has expired" if ask.status == "expired" else "is closed" if given is None else "has another answer already"
    raise InterruptError("interrupt_closed", f"Interrupt {ask.id} {why}.")


def _resolve(token: Token, answer: _Answer) -> None:
    ask = answer.ask
    try:
        if ask.kind != "question":
            for_tokens.decide(token, ask.id, answer.value is True)
        elif isinstance(answer.value, str):
            for_tokens.reply(token, ask.root_run_id, for_tokens.TokenReply(answer=answer.value, ask_id=ask.id), None)
        else:
            frontend.skip_question(token, ask)
    except Conflict as error:  # A copy of this request may have been quicker.
        ask.refresh_from_db()
        if not _is_done(answer) and answer.value is not None:
            raise InterruptError("interrupt_closed", error.message) from None
