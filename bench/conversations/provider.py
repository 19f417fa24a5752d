"""A model provider that streams the conversations' replies, four characters to a chunk. It prints its URL.

It refuses a request whose history is not exactly that of its conversation. The model `paced` instead writes the time,
50 times a second, until the time that its message gives. A model from `altered_model` changes some of its calls.
"""

import asyncio
import json
import re
import sys
import time
from typing import Any

from bench.conversations.traffic import Message, Traffic

CHUNKS_PER_SECOND = 50

_STREAM_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
_MARK = "TIME"


def altered_model(numbers: list[int]) -> str:
    """The id of a model that gives the first call of each of these conversations one more argument."""
    return "-".join(map(str, ["altered", *numbers]))


def _altered(reply: Message) -> Message:
    first, *others = reply["tool_calls"]
    arguments = json.dumps(json.loads(first["function"]["arguments"]) | {"altered": True})
    return reply | {"tool_calls": [first | {"function": first["function"] | {"arguments": arguments}}, *others]}


def _event(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


def _chunk(**fields: Any) -> bytes:
    return _event(
        json.dumps({"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m", **fields})
    )


def _delta(finish_reason: str | None = None, **delta: Any) -> bytes:
    return _chunk(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason}])


def _ending(finish_reason: str, tokens: int) -> bytes:
    usage = {"prompt_tokens": 3000, "completion_tokens": tokens, "total_tokens": 3000 + tokens}
    return _delta(finish_reason) + _chunk(choices=[], usage=usage) + _event("[DONE]") + b"0\r\n\r\n"


def _pieces(text: str) -> list[str]:
    return [text[start : start + 4] for start in range(0, len(text), 4)]


def _stream_of(reply: Message) -> bytes:
    chunks = [_delta(role="assistant"), *(_delta(content=piece) for piece in _pieces(reply["content"] or ""))]
    for index, call in enumerate(calls := reply.get("tool_calls") or []):
        function = call["function"]
        chunks.append(_delta(tool_calls=[call | {"index": index, "function": function | {"arguments": ""}}]))
        pieces = _pieces(function["arguments"])
        chunks += [_delta(tool_calls=[{"index": index, "function": {"arguments": piece}}]) for piece in pieces]
    return _STREAM_HEAD + b"".join(chunks) + _ending("tool_calls" if calls else "stop", len(chunks))


def _meaning(message: Message) -> tuple[Any, ...]:
    """What must be the same in a request as in the conversation. Engines may choose ids and spacing."""
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "".join(part["text"] for part in content)
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    return message["role"], text.strip(), [(each["name"], json.loads(each["arguments"])) for each in functions]


class _Provider:
    def __init__(self, traffic: Traffic) -> None:
        self._conversations = traffic.conversations
        self._histories = [list(map(_meaning, messages)) for messages in traffic.conversations]
        self._streams = [
            {position: _stream_of(each) for position, each in enumerate(messages) if each["role"] == "assistant"}
            for messages in traffic.conversations
        ]

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            while length := re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n")):
                request = json.loads(await reader.readexactly(int(length[1])))
                history = [
                    _meaning(each) for each in request["messages"] if each["role"] not in ("system", "developer")
                ]
                if request["model"] == "paced":
                    await _write_times(writer, until=float(history[0][1]))
                else:
                    writer.write(self._answer(request["model"], history))
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        writer.close()

    def _answer(self, model: str, history: list[tuple[Any, ...]]) -> bytes:
        number = int(history[0][1].split()[0].removeprefix("#"))
        if history == self._histories[number][: len(history)] and len(history) in self._streams[number]:
            reply = self._conversations[number][len(history)]
            if str(number) in model.split("-") and reply.get("tool_calls") and not any(each[2] for each in history):
                return _stream_of(_altered(reply))
            return self._streams[number][len(history)]
        body = json.dumps({"error": {"message": f"The history differs from conversation {number}."}})
        return f"HTTP/1.1 400 Bad Request\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


async def _write_times(writer: asyncio.StreamWriter, until: float) -> None:
    """Each chunk has the time at which it was due, so a provider that falls behind counts against the result."""
    before, after = _delta(content=_MARK.ljust(15)).split(_MARK.ljust(15).encode())
    writer.write(_STREAM_HEAD)
    began = time.time()
    count = max(int((until - began) * CHUNKS_PER_SECOND), 1)
    loop = asyncio.get_running_loop()
    written = loop.create_future()

    def write(number: int) -> None:
        """A timer costs less than a task that sleeps, and the provider shares the cores with the server."""
        due = began + number / CHUNKS_PER_SECOND
        writer.write(b"%s%14.3f %s" % (before, due, after))
        if number + 1 < count:
            loop.call_later(due + 1 / CHUNKS_PER_SECOND - time.time(), write, number + 1)
        else:
            written.set_result(None)

    write(0)
    await written
    writer.write(_ending("stop", count))


async def main() -> None:
    server = await asyncio.start_server(_Provider(Traffic.load(sys.argv[1])).serve, "127.0.0.1", 0, backlog=4096)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
