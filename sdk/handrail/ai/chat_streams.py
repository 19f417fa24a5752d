"""Repairing streams of chat completions. Many servers speak that API, and most depart from OpenAI's in some way.

| OpenAI | others |
|---|---|
| Sends a call's id and name once, and its arguments in increments | Repeat them, or give every call the index 0 |
| Sends text in increments | Send all the text so far in each chunk |
| Reports usage once, with reasoning as completion tokens | Report running totals, or reasoning only in the total |
| Ends with a `finish_reason` | End with usage and `[DONE]` |

Text passes through as it comes. Calls, usage and the finish reason are gathered, and given to pydantic-ai in one last
chunk. The chunks are the `openai` package's, which is optional and slow to import, so they are typed as `Any`.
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
    """Any model, with its stream repaired if it is one of chat completions. `on_call` hears of each piece of a call."""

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
        reply = _Reply()
        async for chunk in chunks:
            reply.take_from(chunk)
            if reply.calls:
                self._on_call()
            yield chunk
        finish_reason = reply.finish_reason or self._unspoken_finish_reason(reply)
        if finish_reason is None:
            message = "The stream ended before the reply did."
            raise ModelConnectionError(model_name=stream.model_name, message=message, phase="read")
        if reply.usage is not None:
            usage.count_hidden_tokens(reply.usage)
            stream.provider_details = (stream.provider_details or {}) | usage.cost_details(reply.usage)
        yield reply.last_chunk(finish_reason)

    def _unspoken_finish_reason(self, reply: "_Reply") -> str | None:
        """How a stream with no `finish_reason` ended, or None if it was cut.

        `[DONE]` alone proves nothing, as a gateway may add it to a stream that broke behind it. Nor does usage that
        comes with every chunk. On a model's own connection `[DONE]` can't be seen, so only a single report counts.
        """
        ending = self._exchange.ending
        is_closed = reply.usage_reports == 1 if ending is None else ending.rstrip().endswith(b"[DONE]")
        if not (is_closed and reply.ends_with_usage and reply.with_delta):
            return None
        is_spent = self._max_tokens and (reply.usage.completion_tokens or 0) >= self._max_tokens
        return "length" if is_spent else "stop"


class _Reply:
    """What has been taken out of the chunks so far."""

    def __init__(self) -> None:
        self.calls: list[_Call] = []
        self.finish_reason: str | None = None
        self.usage: Any = None
        self.usage_reports = 0
        self.ends_with_usage = False
        """Nothing was written after the latest usage."""
        self.with_delta: Any = None
        """The latest chunk that had a delta."""
        self._latest: Any = None
        self._text = _Text()
        self._call_at: dict[int | None, _Call] = {}

    def take_from(self, chunk: Any) -> None:
        choice = chunk.choices[0] if chunk.choices else None
        if choice and choice.finish_reason and self.finish_reason in (None, "stop", "tool_calls"):
            self.finish_reason = choice.finish_reason  # A later `stop` doesn't undo a `length` or a filter.
        if delta := choice and choice.delta:
            self.with_delta = chunk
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
        if self.with_delta is None:
            return self._latest.model_copy(update={"usage": self.usage})
        choice = self.with_delta.choices[0]
        calls = [call.whole(index) for index, call in enumerate(self.calls)]
        delta = type(choice.delta).model_construct(content=self._text.rest(), tool_calls=calls)
        choice = choice.model_copy(update={"delta": delta, "finish_reason": finish_reason, "logprobs": None})
        return self.with_delta.model_copy(update={"choices": [choice], "usage": self.usage})

    def _take_call(self, piece: Any) -> None:
        call = self._call_at.get(piece.index)
        if piece.index is None and piece.id:
            call = next((each for each in reversed(self.calls) if each.id == piece.id), call)
        if call is None or call.is_followed_by(piece):
            self.calls.append(call := _Call(piece))
        self._call_at[piece.index] = call
        call.add(piece)


class _Text:
    """Holds text back for as long as each piece repeats the one before, since both readings are then possible."""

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
        pieces = self._pieces or []
        # "ha", "ha", "haha" may well be increments, and so may "1", "10", "100".
        is_cumulative = len(set(map(len, pieces))) >= 3 and len(set(pieces[-1])) >= 3
        return pieces[-1].removeprefix(pieces[0]) if is_cumulative else "".join(pieces[1:])


class _Call:
    def __init__(self, first: Any) -> None:
        self.id = first.id
        self._first = first
        self._function: Any = None
        self._name = ""
        self._joined = ""
        self._latest = ""
        self._is_cumulative = True
        """Each piece of the arguments began with the piece before."""

    def is_followed_by(self, piece: Any) -> bool:
        """Whether a piece with this call's index opens another call."""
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
        if piece.model_extra:  # Gemini's signature is among them.
            self._first.model_extra.update({key: value for key, value in piece.model_extra.items() if value})

    def whole(self, index: int) -> Any:
        written = {"name": self._name or None, "arguments": self._arguments()}
        function = self._function and self._function.model_copy(update=written)
        return self._first.model_copy(update={"index": index, "function": function})

    def _arguments(self) -> str:
        """Read as increments, unless only another reading gives a JSON object."""
        joined, latest = self._joined, self._latest
        if _parsed(joined) is not None:
            return joined
        is_said_again = _parsed(latest) is not None and _parsed(joined.removesuffix(latest)) == _parsed(latest)
        if self._is_cumulative or is_said_again:
            return latest
        after_placeholder = joined.removeprefix("{}")
        return joined if _parsed(after_placeholder) is None else after_placeholder


def _name_and_arguments(piece: Any) -> tuple[str, str]:
    if piece.function is None:
        return "", ""
    arguments = piece.function.arguments
    return piece.function.name or "", to_json(arguments) if isinstance(arguments, dict) else arguments or ""


def _parsed(arguments: str) -> dict[str, Any] | None:
    try:
        parsed = read_json(arguments)
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None
