"""Finds Handrail's own replies in a caller's history, and puts back the turns of theirs that the caller never saw.

A reply is *linked* if the history has an id of it, or its very text directly after another linked reply. Only a linked
reply's turns are put back. A reply that is known by its text alone could be from another chat of the same key and user.
So it only passes on what makes rules stricter: its sources, and its counts of calls.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from django.conf import settings
from msgspec.structs import replace

from handrail.wire import AssistantMessage, FileRef, Message, ReportedResult, ToolCall, ToolMessage, UserMessage
from handrail_server.policies.sources import Sources, merge
from handrail_server.runs.completions import ids
from handrail_server.runs.completions.errors import CompletionError
from handrail_server.runs.completions.ids import CallId
from handrail_server.runs.completions.models import Completion
from handrail_server.runs.completions.request import CompletionRequest, EarlierReply, HistoryItem, InlineFile, UserTurn
from handrail_server.runs.engine.core.sources import sources_of
from handrail_server.runs.engine.core.state import State
from handrail_server.runs.models import Conversation
from handrail_server.runs.queries.history import list_messages
from handrail_server.tenants.base.errors import Invalid

StoreFile = Callable[[InlineFile], FileRef]

_MAX_LINKS = 500
"""Older replies of a history are read as anyone's text."""
_MAX_CONVERSATIONS = 50
_MAX_TEXT_PARTS = 16
_LEFT_OUT = "[From Handrail: any earlier messages were left out.]"
_NO_MESSAGE = "[From Handrail: there is no new message from the user. Go on as your instructions say.]"
_UNREPORTED = "This call may have run, and its result was never reported."

_read_message: Callable[[str], Message] = msgspec.json.Decoder(Message).decode


@dataclass
class _Entry:
    item: UserTurn | AssistantMessage | ToolMessage
    link: Completion | None = None
    parts: int = 1
    """How many of the caller's messages it was joined from."""


class Inheritance(NamedTuple):
    """What a new run takes over from the earlier work that its history continues."""

    sources: Sources
    calls: dict[str, int]


class History:
    def __init__(self, scope: str, request: CompletionRequest) -> None:
        self._scope = scope
        self._replies = _named_replies(scope, request)
        self._previous = None
        self._entries: list[_Entry] = []
        self._similar: list[Completion] = []
        if request.previous_reply_id is not None:
            self._previous = self._require(request.previous_reply_id, "previous_response_id")
            self._entries.append(_Entry(self._previous.message, self._previous))
        self._linked = {entry.link.id for entry in self._entries if entry.link}
        for item in request.history:
            self._add(item)
        self._link_by_text()
        self.links = [entry.link for entry in self._entries if entry.link]

    @property
    def latest(self) -> Completion | None:
        return self.links[-1] if self.links else None

    @property
    def ends_with_results(self) -> bool:
        """Whether the program goes on by itself. Otherwise its user has written since."""
        return bool(self._entries) and isinstance(self._entries[-1].item, ToolMessage)

    def digest(self, end: int | None = None) -> str:
        """Of the entries before `end`."""
        digest = self._previous.history_digest if self._previous else ""
        for entry in self._entries[:end]:
            digest = ids.digest(self._scope, digest, entry.item)
        return digest

    def results_for_latest(self) -> list[ReportedResult]:
        assert self.latest
        results = (entry.item for entry in self._entries if isinstance(entry.item, ToolMessage))
        return [
            ReportedResult(id.in_run, result.content, result.is_error)
            for result in results
            if (id := CallId.parse(result.tool_call_id)) and id.reply_id == self.latest.id
        ]

    def appended_messages(self, store: StoreFile) -> list[UserMessage] | None:
        """The user's messages after the latest reply, if the caller has added only those and that reply's results.

        The run then has all the rest already. Returns None if the caller has changed anything else.
        """
        latest = self.latest
        assert latest
        at = next(at for at, entry in enumerate(self._entries) if entry.link is latest)
        added = [entry.item for entry in self._entries[at + 1 :]]
        turns = [item for item in added if isinstance(item, UserTurn)]
        results = {item.tool_call_id for item in added if isinstance(item, ToolMessage)}
        expected = results.intersection(call.id for call in latest.message.tool_calls)
        if len(turns) + len(expected) == len(added) and self._is_unchanged_through(at):
            return [_user_message(turn, store) for turn in turns]
        return None

    def next_question(self) -> UserMessage | None:
        """The user's message, if the caller has added only that to a run's answer, and it has no files."""
        if not (self.latest and len(self._entries) > 1 and self._entries[-2].link is self.latest):
            return None
        added = self._entries[-1].item
        if not isinstance(added, UserTurn) or added.files or self.latest.message.tool_calls:
            return None
        return UserMessage(added.content) if self._is_unchanged_through(len(self._entries) - 2) else None

    def messages(self, store: StoreFile) -> tuple[Message, ...]:
        """All that the model is to read."""
        messages = _stored_before(self._previous) if self._previous else []
        answered = {entry.item.tool_call_id for entry in self._entries if isinstance(entry.item, ToolMessage)}
        for entry in self._entries:
            if isinstance(item := entry.item, UserTurn):
                messages.append(_user_message(item, store))
            elif isinstance(item, AssistantMessage) and entry.link:
                messages += _with_unseen_turns(entry.link, item) if entry.link.has_unseen_calls else [item]
                unanswered = (call for call in item.tool_calls if call.id not in answered)
                messages += (ToolMessage(call.id, call.name, _UNREPORTED, is_error=True) for call in unanswered)
            else:
                messages.append(item)
        return _between_user_turns(messages)

    def inheritance(self) -> Inheritance:
        """Reads the conversations as they are now, other branches included, so that going back undoes nothing."""
        if not (found := [*reversed(self.links), *self._similar]):
            return Inheritance({}, {})
        families = {link.family_id or link.conversation_id for link in self.links}
        branches = Completion.objects.filter(family_id__in=families).order_by("-conversation_id")
        conversation_ids = {
            *list(dict.fromkeys(reply.conversation_id for reply in found))[:_MAX_CONVERSATIONS],
            *branches.values_list("conversation_id", flat=True).distinct()[:_MAX_CONVERSATIONS],
            *families,
        }
        sources: Sources = {}
        calls: Counter[str] = Counter()
        for text in Conversation.objects.filter(id__in=conversation_ids).order_by("id").values_list("state", flat=True):
            state = msgspec.json.decode(text, type=State)
            sources = merge(sources, sources_of(state))
            calls |= calls_in(state)  # The larger count, because a branch begins with the counts of the others.
        return Inheritance(sources, dict(calls))

    def _is_unchanged_through(self, at: int) -> bool:
        """Whether the linked reply at this position is as it was given, and follows the history that it answered."""
        sent, reply = self._entries[at].item, self._entries[at].link
        assert reply
        assert isinstance(sent, AssistantMessage)
        given = reply.message
        is_as_given = (sent.content.strip(), sent.tool_calls) == (given.content.strip(), given.tool_calls)
        return is_as_given and self.digest(at) == reply.history_digest

    def _require(self, reply_id: str, param: str) -> Completion:
        if (reply := self._replies.get(reply_id)) is None:
            message = "This key and user have no finished response with that id. Its run may have been deleted."
            raise CompletionError("previous_response_not_found", message, param=param)
        return reply

    def _add(self, item: HistoryItem) -> None:
        if isinstance(item, EarlierReply):
            given = (reply := self._require(item.reply_id, "input")).message
            text, calls = "" if item.part == "calls" else given.content, () if item.part == "text" else given.tool_calls
            self._add_reply(AssistantMessage(text, calls), reply)
        elif isinstance(item, AssistantMessage):
            self._add_reply(item, self._reply_with(call.id for call in item.tool_calls))
        else:
            maker = self._reply_with([item.tool_call_id]) if isinstance(item, ToolMessage) else None
            if maker and maker.id not in self._linked:  # The caller has trimmed the call away, and kept its result.
                self._add_reply(maker.message, maker)
            self._entries.append(_Entry(item))

    def _add_reply(self, message: AssistantMessage, reply: Completion | None) -> None:
        """Some clients send a reply's text and each of its calls as messages of their own. They become one again."""
        last = self._entries[-1] if self._entries else None
        if last and isinstance(last.item, AssistantMessage) and (None in (reply, last.link) or reply is last.link):
            if (parts := last.parts + 1) > settings.LIMITS.calls_per_turn + _MAX_TEXT_PARTS:
                raise Invalid.field("messages", f"has {parts} of the assistant's messages in a row, which is too many")
            known = {call.id for call in last.item.tool_calls}
            calls = (*last.item.tool_calls, *(call for call in message.tool_calls if call.id not in known))
            text = "\n\n".join(dict.fromkeys(filter(None, (last.item.content, message.content))))
            last.item, last.parts = AssistantMessage(text, calls), parts
        else:
            self._entries.append(last := _Entry(message))
        if reply and reply.id not in self._linked:
            last.link = reply
            self._linked.add(reply.id)

    def _reply_with(self, call_ids: Iterable[str]) -> Completion | None:
        named = (self._replies.get(id.reply_id) for id in map(CallId.parse, call_ids) if id)
        return next(filter(None, named), None)

    def _link_by_text(self) -> None:
        question, digests = ids.question_digest(self._scope, ""), {}
        for at, entry in enumerate(self._entries):
            if isinstance(entry.item, UserTurn):
                question = ids.question_digest(self._scope, entry.item.content)
            elif isinstance(entry.item, AssistantMessage) and not (entry.link or entry.item.tool_calls):
                digests[at] = ids.text_digest(question, entry.item.content)
        if not digests:
            return
        found = Completion.objects.filter(text_digest__in=list(digests.values())[-_MAX_LINKS:], scope=self._scope)
        newest: dict[str | None, Completion] = {}
        following: dict[tuple[str | None, str | None], Completion] = {}
        for reply in found.defer("reply").order_by("-inserted_at")[: 2 * _MAX_LINKS]:
            newest.setdefault(reply.text_digest, reply)
            following.setdefault((reply.text_digest, reply.parent_id), reply)
        parent = None
        for at, entry in enumerate(self._entries):
            if at in digests:
                entry.link = following.get((digests[at], parent.id)) if parent else None
                if entry.link is None and digests[at] in newest:
                    self._similar.insert(0, newest[digests[at]])
            parent = entry.link or parent


def calls_in(state: State) -> Counter[str]:
    """What the rules of the conversation's agent have counted, in it and in its children."""
    return Counter(state.calls_made) + Counter(state.calls_below.get(state.agent_id))


def _named_replies(scope: str, request: CompletionRequest) -> dict[str, Completion]:
    """The released replies whose ids the request has, by id."""
    in_calls = [id.reply_id for id in map(CallId.parse, _call_ids(request.history)) if id]
    references = [item.reply_id for item in request.history if isinstance(item, EarlierReply)]
    named = {*list(dict.fromkeys(in_calls))[-_MAX_LINKS:], *references, request.previous_reply_id} - {None}
    return Completion.objects.filter(scope=scope, reply__isnull=False).in_bulk(named) if named else {}


def _call_ids(history: Sequence[HistoryItem]) -> Iterator[str]:
    for item in history:
        if isinstance(item, AssistantMessage):
            yield from (call.id for call in item.tool_calls)
        elif isinstance(item, ToolMessage):
            yield item.tool_call_id


def _between_user_turns(messages: list[Message]) -> tuple[Message, ...]:
    """OpenAI accepts a history that begins or ends with the model's turn, or is empty. Other providers don't."""
    first = [UserMessage(_LEFT_OUT)] if messages and isinstance(messages[0], AssistantMessage) else []
    is_answered = not messages or (isinstance(messages[-1], AssistantMessage) and not messages[-1].tool_calls)
    return (*first, *messages, *([UserMessage(_NO_MESSAGE)] if is_answered else []))


def _user_message(turn: UserTurn, store: StoreFile) -> UserMessage:
    if len(turn.files) > (limits := settings.LIMITS).files_per_message:
        raise Invalid.field(
            "messages", f"has one with {len(turn.files)} files, and {limits.describe('files_per_message')}"
        )
    return UserMessage(turn.content, tuple(map(store, turn.files)))


def _first_turn(reply: Completion) -> int:
    responses = list_messages(reply.conversation_id).filter(run_id=reply.run_id, type="llm_response")
    turn = responses.filter(sequence__gt=reply.after_sequence).values_list("turn", flat=True).first()
    if turn is None:
        raise CompletionError("previous_response_not_found", "The run that this history continues has been deleted.")
    return turn


def _stored_before(reply: Completion) -> list[Message]:
    """What the model had read when it began the reply."""
    rows = list_messages(reply.conversation_id).filter(turn__gte=reply.history_turn, turn__lt=_first_turn(reply))
    return [_read_message(text) for text in rows.values_list("message", flat=True) if text]


def _with_unseen_turns(reply: Completion, sent: AssistantMessage) -> list[Message]:
    """The reply as its run has it, up to the results that the caller reports. What the caller has changed stays so."""
    rows = list_messages(reply.conversation_id).filter(run_id=reply.run_id, turn__gte=_first_turn(reply))
    texts = rows.filter(sequence__lte=reply.last_sequence).values_list("message", flat=True)
    stored, given = [_read_message(text) for text in texts if text], reply.message
    if is_rewritten := sent.content.strip() != given.content.strip():
        stored = [replace(each, content="") if isinstance(each, AssistantMessage) else each for each in stored]
    at, last = next((at, each) for at, each in reversed(list(enumerate(stored))) if isinstance(each, AssistantMessage))
    released = {id.in_run for call in given.tool_calls if (id := CallId.parse(call.id))}
    unseen: list[ToolCall] = [call for call in last.tool_calls if call.id not in released]
    results = [each for each in stored[at:] if isinstance(each, ToolMessage) and each.tool_call_id not in released]
    whole = AssistantMessage(sent.content if is_rewritten else last.content, (*unseen, *sent.tool_calls))
    return [*stored[:at], whole, *results]
