"""Streams built by hand, to imitate servers that depart from their dialect, and errors that come after a 200."""

import json

from tests.support.provider.values import Raw


def chunk(finish=None, usage=None, **delta):
    """A chunk of a chat completion. `usage` is a pair: prompt tokens and completion tokens."""
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    counts = usage and {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    return {
        "id": "r",
        "object": "chat.completion.chunk",
        "created": 1,
        "model": "m",
        "choices": [choice],
        "usage": counts,
    }


def stream(*chunks, done=True):
    """A reply with these chunks. With `done`, it starts with a comment and ends with `[DONE]`, as OpenRouter's do."""
    names = [f"event: {each['type']}\n" if "type" in each else "" for each in chunks]
    events = "".join(f"{name}data: {json.dumps(each)}\n\n" for name, each in zip(names, chunks, strict=True))
    body = f": PROCESSING\n\n{events}data: [DONE]\n\n" if done else events
    return Raw(body, headers={"Content-Type": "text/event-stream"})
