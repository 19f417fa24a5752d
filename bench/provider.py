"""A model provider that uses almost no processor time. It speaks OpenAI's chat completions, streamed or not.

The message `turns=N` gets N calls of `fetch` and then a final text, for which a line is printed. The model `slow` takes
a second. The model `held` answers no call until N are in flight, where the message is `together=N`.
"""

import asyncio
import json
import re

_CALL = {"index": 0, "id": "call", "type": "function", "function": {"name": "fetch", "arguments": "{}"}}
_USAGE = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
_held: list[asyncio.Future[None]] = []


def _response(is_last: bool, is_streamed: bool) -> bytes:
    message = {"role": "assistant", **({"content": "done"} if is_last else {"content": None, "tool_calls": [_CALL]})}
    choice = {"index": 0, "finish_reason": "stop" if is_last else "tool_calls"}
    choice["delta" if is_streamed else "message"] = message
    kind = "chat.completion.chunk" if is_streamed else "chat.completion"
    body = json.dumps({"id": "1", "object": kind, "created": 1, "model": "m", "choices": [choice], "usage": _USAGE})
    body, media = (
        (f"data: {body}\n\ndata: [DONE]\n\n", "text/event-stream") if is_streamed else (body, "application/json")
    )
    return f"HTTP/1.1 200 OK\r\nContent-Type: {media}\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


async def _answer(request: dict) -> bytes:
    text = request["messages"][0]["content"]
    if request["model"] == "slow":
        await asyncio.sleep(1)
    elif request["model"] == "held":
        _held.append(turn := asyncio.get_running_loop().create_future())
        if len(_held) == int(text.removeprefix("together=")):
            print("together", flush=True)
            await asyncio.sleep(1)
            while _held:
                _held.pop().set_result(None)
        await turn
    is_last = not text.startswith("turns=") or len(request["messages"]) // 2 == int(text.removeprefix("turns="))
    if is_last and text.startswith("turns="):
        print("ended", flush=True)
    return _response(is_last, bool(request.get("stream")))


async def _serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while length := re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n")):
            writer.write(await _answer(json.loads(await reader.readexactly(int(length[1])))))
    except (asyncio.IncompleteReadError, ConnectionError):
        pass
    writer.close()


async def main() -> None:
    server = await asyncio.start_server(_serve, "127.0.0.1", 0, backlog=4096)
    print(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
