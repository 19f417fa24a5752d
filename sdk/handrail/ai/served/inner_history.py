"""Rebuilds a served agent's own messages from a task, so that a worker keeps nothing between the tasks of a run.

The server stores pydantic-ai's messages as opaque text: a reply's in its `provider_part`, and those with the results in
a checkpoint, which the next reply takes over. Where one is missing, the plain transcript stands in for it.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
from msgspec.structs import replace
from pydantic_ai.messages import (
    ModelMessage,
    ModelMessagesTypeAdapter,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
)

from handrail.ai import request
from handrail.ai.file_contents import Contents
from handrail.wire import (
    AssistantMessage,
    Endpoint,
    FileRef,
    Message,
    ModelReply,
    ModelTask,
    ToolMessage,
    UserMessage,
    Value,
    to_json,
)

_NO_PROVIDER = Endpoint("handrail", "agent")
"""Earlier turns are stored as plain text. This made-up provider keeps a real one from treating them as its own."""
_OUTPUT_NOT_USED = "This output was not used. Read the results of the other calls, and give it again."


class _Checkpoint(Value, frozen=True):
    request: str | None = None
    answer: ModelReply | None = None
    """Set if the reply that made the calls also had the agent's output."""


class _StoredReply(Value, frozen=True):
    response: str
    ids: list[str]
    """The model's own id for each of the message's `tool_calls`."""
    checkpoint: str | None = None
    """The results of the reply before this one."""


@dataclass
class Turn:
    """A reply with tool calls, and the messages that follow it."""

    response: ModelResponse
    ids: dict[str, str]
    """By the server's id for each call, the model's own."""
    results: dict[str, ToolMessage] = field(default_factory=dict)
    """By the model's own id."""
    inputs: list[Message] = field(default_factory=list)
    checkpoint: str | None = None


def stored_reply(response: ModelResponse, ids: list[str], task: ModelTask) -> str:
    return to_json(_StoredReply(_dump(response), ids, task.checkpoint))


def checkpoint_of_results(results: ModelRequest, exact_ids: Collection[str]) -> str | None:
    """Keeps the results that the server stores unchanged. For the others, the model must read the server's text."""
    parts = [part for part in results.parts if not isinstance(part, ToolReturnPart) or part.tool_call_id in exact_ids]
    try:
        return to_json(_Checkpoint(_dump(ModelRequest(parts))))
    except ValueError:  # A result that JSON can't hold.
        return None


def checkpoint_of_answer(answer: ModelReply) -> str:
    return to_json(_Checkpoint(answer=answer))


class InnerHistory:
    """The agent sees its calls since its last answer. Of the time before, it sees only messages and answers."""

    def __init__(self, task: ModelTask, contents: Contents) -> None:
        self._task, self._contents = task, contents
        self._earlier: list[Message] = []
        self.turns: list[Turn] = []
        for message in task.messages:
            self._add(message)
        if self.turns:
            self.turns[-1].checkpoint = task.checkpoint

    @property
    def made_files(self) -> list[FileRef]:
        return [file for turn in self.turns for result in turn.results.values() for file in result.files]

    @property
    def answer(self) -> ModelReply | None:
        """The output that the agent already has, unless a message has arrived that it must read first."""
        return _read_checkpoint(self._task.checkpoint).answer if self.turns and not self.turns[-1].inputs else None

    def messages(self) -> list[ModelMessage]:
        messages = self._plain(self._earlier)
        for turn in self.turns:
            inputs = [
                part for each in self._plain(turn.inputs) if isinstance(each, ModelRequest) for part in each.parts
            ]
            messages += [turn.response, ModelRequest([*_result_parts(turn), *inputs])]
        return messages

    def _add(self, message: Message) -> None:
        if isinstance(message, UserMessage):
            (self.turns[-1].inputs if self.turns else self._earlier).append(message)
        elif isinstance(message, ToolMessage):
            if self.turns and (id := self.turns[-1].ids.get(message.tool_call_id)) is not None:
                self.turns[-1].results[id] = message
        elif message.tool_calls:
            self._add_turn(message)
        else:
            self._earlier += [*(each for turn in self.turns for each in turn.inputs), message]
            self.turns = []

    def _add_turn(self, message: AssistantMessage) -> None:
        ids = [call.id for call in message.tool_calls]
        if not isinstance(message.provider_part, str):
            parts: list[Any] = [TextPart(message.content)] if message.content else []
            parts += [ToolCallPart(call.name, call.arguments, call.id) for call in message.tool_calls]
            self.turns.append(Turn(ModelResponse(parts), {id: id for id in ids}))
            return
        stored = msgspec.json.decode(message.provider_part, type=_StoredReply)
        response = _load(stored.response)
        assert isinstance(response, ModelResponse)
        if self.turns:
            self.turns[-1].checkpoint = stored.checkpoint
        self.turns.append(Turn(response, dict(zip(ids, stored.ids, strict=True))))

    def _plain(self, messages: Sequence[Message]) -> list[ModelMessage]:
        task = replace(self._task, messages=list(messages))
        return request.messages(task, _NO_PROVIDER, _NO_PROVIDER.provider, self._contents) if messages else []


def _result_parts(turn: Turn) -> list[ModelRequestPart]:
    saved = _read_checkpoint(turn.checkpoint).request
    parts = list(each.parts) if saved and isinstance(each := _load(saved), ModelRequest) else []
    exact = {part.tool_call_id: part for part in parts if isinstance(part, ToolReturnPart)}
    results: list[ModelRequestPart] = []
    for call in turn.response.tool_calls:
        id, stored = call.tool_call_id, turn.results.get(call.tool_call_id)
        if id in exact:
            results.append(exact[id])
        elif stored and not stored.is_error:
            results.append(ToolReturnPart(call.tool_name, stored.content, id))
        else:
            text = stored.content if stored else _OUTPUT_NOT_USED
            results.append(ToolReturnPart(call.tool_name, text, id, outcome="failed"))
    return results + [part for part in parts if not isinstance(part, ToolReturnPart)]


def _read_checkpoint(text: str | None) -> _Checkpoint:
    return msgspec.json.decode(text, type=_Checkpoint) if text else _Checkpoint()


def _dump(message: ModelMessage) -> str:
    return ModelMessagesTypeAdapter.dump_json([message]).decode()


def _load(text: str) -> ModelMessage:
    return ModelMessagesTypeAdapter.validate_json(text)[0]
