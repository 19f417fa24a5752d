"""Checks a message history against the rules of the strictest model provider."""

import re


def require_valid(messages):
    assert messages[0]["role"] == "user", "it must open with a user message"
    assert messages[-1]["role"] != "assistant", "it must end with something to answer"
    seen, unanswered = set(), []
    for message in messages:
        message["content"].encode()  # Fails on a lone surrogate.
        if message["role"] == "tool":
            assert unanswered[:1] == [(message["tool_call_id"], message["name"])], f"orphaned or misplaced: {message}"
            unanswered.pop(0)
            continue
        assert not unanswered, f"calls without results: {unanswered}"
        assert message["content"] or message.get("tool_calls"), "a message is empty"
        for call in message.get("tool_calls", ()):
            assert re.fullmatch("[A-Za-z0-9]{9}", call["id"])
            assert call["id"] not in seen, "a call id is repeated"
            assert re.fullmatch("[A-Za-z_][A-Za-z0-9_-]{0,63}", call["name"])
            assert isinstance(call["arguments"], dict)
            seen.add(call["id"])
            unanswered.append((call["id"], call["name"]))
    assert not unanswered, f"calls without results: {unanswered}"
