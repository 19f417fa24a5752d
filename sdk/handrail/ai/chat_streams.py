"""Repairs streams of chat completions. Many servers offer that API, and most differ from OpenAI's in some way.

| OpenAI | others |
|---|---|
| Sends a call's id and name once, and its arguments in increments | Repeat them, or give every call the index 0 |
| Sends text in increments | Send all the text so far in each chunk |
| Reports usage once, with reasoning as completion tokens | Report running totals, or reasoning only in the total |
| Ends with a `finish_reason` | End with usage and `[DONE]` |

Text passes through as it comes. Calls, usage and the finish reason are collected, and given to pydantic-ai in one last
chunk. Chunks are typed as `Any`, because their classes are in the `openai` package, which is optional and slow to load.
"""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from pydantic_ai.exceptions import ModelConnectionError
from pydantic_ai.models import Model, StreamedResponse
from pydantic_ai.models.wrapper import WrapperModel

from handrail.ai import usage
from handrail.ai.failures import HttpExchange
from handrail.text import read_json
from handrail.wire import to_json


class RepairedModel(WrapperModel):
    """Wraps any model, and repairs its stream if that is one of chat completions.

    `on_call` is called for each chunk once the model has begun a tool call.
    """

    def __init__(
        self, wrapped: Model, exchange: HttpExchange, max_tokens: int | None, on_call: Callable[[], None]
    ) -> None:
        super().__init__(wrapped)
        self._exchange, self._max_tokens, self._on_call = exchange, max_tokens, on_call

    @asynccontextmanager
    async def request_stream(self, *arguments: Any, **named: Any) -> AsyncGenerator[StreamedResponse]:
        async with super().request_stream(*arguments, **named) as stream:
            # This is pydantic-ai's hook for repairs. It is set on the instance, since a user's model picks the class.
            if chunks := getattr(stream, "validate_chunks", None):
                vars(stream)["validate_chunks"] = lambda: self._repaired(chunks(), stream)
            yield stream

    async def _repaired(self, chunks: AsyncIterable[Any], stream: StreamedResponse) -> AsyncIterator[Any]:
        reply = _ReplyCollector()
        async for chunk in chunks:
            reply.take_from(chunk)
            if reply.calls:
                self._on_call()
            yield chunk
        finish_reason = reply.finish_reason or self._inferred_finish_reason(reply)
        if finish_reason is None:
            message = "The stream ended before the reply did."
            raise ModelConnectionError(model_name=stream.model_name, message=message, phase="read")
        if reply.usage is not None:
            usage.count_hidden_tokens(reply.usage)
            stream.provider_details = (stream.provider_details or {}) | usage.cost_details(reply.usage)
        yield reply.last_chunk(finish_reason)

    def _inferred_finish_reason(self, reply: "_ReplyCollector") -> str | None:
        """The finish reason for a stream that gave none, or None if the stream was cut off.

        A complete stream ends with usage and then `[DONE]`. Neither is enough alone: a gateway may add `[DONE]` to a
        stream that broke behind it, and some servers send usage with every chunk. If the model makes its own
        connection, `[DONE]` can't be seen. The stream must then have exactly one report of usage.
        """
        ending = self._exchange.ending
        is_closed = reply.usage_reports == 1 if ending is None else ending.rstrip().endswith(b"[DONE]")
        if not (is_closed and reply.ends_with_usage and reply.last_delta_chunk):
            return None
        is_out_of_tokens = self._max_tokens and (reply.usage.completion_tokens or 0) >= self._max_tokens
        return "length" if is_out_of_tokens else "stop"


class _ReplyCollector:
    """Takes the calls, the usage and the finish reason out of each chunk, to build the last chunk from them."""

    def __init__(self) -> None:
        self.calls: list[_CallCollector] = []
        self.finish_reason: str | None = None
        self.usage: Any = None
        self.usage_reports = 0
        self.ends_with_usage = False
        """True if the model wrote nothing after the latest report of usage."""
        self.last_delta_chunk: Any = None
        self._latest: Any = None
        self._text = _TextCollector()
        self._call_at: dict[int | None, _CallCollector] = {}

    def take_from(self, chunk: Any) -> None:
        choice = chunk.choices[0] if chunk.choices else None
        if choice and choice.finish_reason and self.finish_reason in (None, "stop", "tool_calls"):
            self.finish_reason = choice.finish_reason  # A later `stop` doesn't undo a `length` or a filter.
        if delta := choice and choice.delta:
            self.last_delta_chunk = chunk
            if delta.content or delta.tool_calls:
                self.ends_with_usage = False
            if delta.content and isinstance(delta.content, str):
                delta.content = self._text.add(delta.content)
            for piece in delta.tool_calls or ():
                self._take_call(piece)
            delta.tool_calls = None
        if chunk.usage is not None and (chunk.usage.prompt_tokens or chunk.usage.completion_tokens or not self.usage):
            self.usage, self.ends_with_usage = chunk.usage, bool(chunk.usage.completion_tokens)
            self.usage_reports += 1
        self._latest, chunk.usage = chunk, None

    def last_chunk(self, finish_reason: str) -> Any:
        if self.last_delta_chunk is None:
            return self._latest.model_copy(update={"usage": self.usage})
        choice = self.last_delta_chunk.choices[0]
        calls = [call.whole(index) for index, call in enumerate(self.calls)]
        delta = type(choice.delta).model_construct(content=self._text.rest(), tool_calls=calls)
        choice = choice.model_copy(update={"delta": delta, "finish_reason": finish_reason, "logprobs": None})
        return self.last_delta_chunk.model_copy(update={"choices": [choice], "usage": self.usage})

    def _take_call(self, piece: Any) -> None:
        call = self._call_at.get(piece.index)
        if piece.index is None and piece.id:
            call = next((each for each in reversed(self.calls) if each.id == piece.id), call)
        if call is None or call.is_ended_by(piece):
            self.calls.append(call := _CallCollector(piece))
        self._call_at[piece.index] = call
        call.add(piece)


class _TextCollector:
    """Turns text into increments.

    While each piece starts with the previous one, the pieces may be either increments or the whole text so far. They
    are held back until that is clear.
    """

    def __init__(self) -> None:
        self._pieces: list[str] | None = []

    def add(self, piece: str) -> str:
        if (pieces := self._pieces) is None:
            return piece
        if pieces and not piece.startswith(pieces[-1]):
            self._pieces = None
            return "".join(pieces[1:]) + piece
        pieces.append(piece)
        return piece if len(pieces) == 1 else ""

    def rest(self) -> str:
        """The text that is still held back when the stream ends."""
        pieces = self._pieces or []
        # Short repeats such as "ha", "ha", "haha" or "1", "10", "100" are more likely to be increments.
        is_cumulative = len(set(map(len, pieces))) >= 3 and len(set(pieces[-1])) >= 3
        return pieces[-1].removeprefix(pieces[0]) if is_cumulative else "".join(pieces[1:])


class _CallCollector:
    """Assembles one tool call from its pieces."""

    def __init__(self, first: Any) -> None:
        self.id = first.id
        self._first = first
        self._function: Any = None
        self._name = ""
        self._joined = ""
        self._latest = ""
        self._is_cumulative = True
        """True while each piece of the arguments has started with the previous piece."""

    def is_ended_by(self, piece: Any) -> bool:
        """Whether a piece with this call's index really starts another call."""
        name, arguments = _name_and_arguments(piece)
        if not (name and self._name):
            return False
        has_new_id = bool(piece.id and piece.id != self.id)
        if has_new_id and name != self._name:
            return True
        if not self._latest.rstrip().endswith("}") or (whole := _parsed(self._arguments())) is None:
            return False
        if has_new_id:
            return not arguments or arguments.lstrip().startswith("{")
        return name != self._name or (bool(whole) and _parsed(arguments) not in (None, whole))

    def add(self, piece: Any) -> None:
        name, arguments = _name_and_arguments(piece)
        self._function = self._function or piece.function
        self._name = name if name.startswith(self._name) else self._name + name
        if arguments:
            self._is_cumulative &= arguments.startswith(self._latest)
            self._joined += arguments
            self._latest = arguments
        if piece.model_extra:  # The extra fields include Gemini's thought signature.
            self._first.model_extra.update({key: value for key, value in piece.model_extra.items() if value})

    def whole(self, index: int) -> Any:
        written = {"name": self._name or None, "arguments": self._arguments()}
        function = self._function and self._function.model_copy(update=written)
        return self._first.model_copy(update={"index": index, "function": function})

    def _arguments(self) -> str:
        """Joins the pieces as increments, unless only another way of reading them gives a JSON object."""
        joined, latest = self._joined, self._latest
        if _parsed(joined) is not None:
            return joined
        is_repeated = _parsed(latest) is not None and _parsed(joined.removesuffix(latest)) == _parsed(latest)
        if self._is_cumulative or is_repeated:
            return latest
        after_placeholder = joined.removeprefix("{}")
        return joined if _parsed(after_placeholder) is None else after_placeholder


def _name_and_arguments(piece: Any) -> tuple[str, str]:
    if piece.function is None:
        return "", ""
    arguments = piece.function.arguments
    return piece.function.name or "", to_json(arguments) if isinstance(arguments, dict) else arguments or ""


def _parsed(arguments: str) -> dict[str, Any] | None:
    """The arguments as a JSON object, or None if they are not a complete one."""
    try:
        parsed = read_json(arguments)
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None
