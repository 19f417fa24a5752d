"""What a model is sent: the stored prompt, and the stored messages up to the request's turn."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from agents.config import Config
from handrail.wire import to_json
from runs import bulk, models
from runs.engine.prompt import Prompt


class Span(NamedTuple):
    """A conversation's messages from one turn up to another, both included."""

    conversation_id: int
    first_turn: int
    last_turn: int


@lru_cache(maxsize=512)
def stored_prompt(tenant_id: int, digest: str) -> Prompt:
    return Prompt.from_body(models.Prompt.objects.get(tenant_id=tenant_id, digest=digest).body)


def stored_messages(spans: Sequence[Span]) -> list[list[str]]:
    """The messages of each span, as the JSON text in which they were stored."""
    select = "SELECT message FROM runs_event WHERE conversation_id = {} AND turn BETWEEN {} AND {} ORDER BY turn, slot"
    if not spans or not bulk.on_postgres():
        return [[row[0] for row in bulk.query(select.format("%s", "%s", "%s"), *span)] for span in spans]
    each = select.format("(span->>0)::bigint", "(span->>1)::int", "(span->>2)::int")
    # Compact JSON holds no line break, so one can stand between messages.
    sql = f"SELECT array_to_string(ARRAY({each}), E'\\n') FROM json_array_elements(%s::json) AS span"
    return [row[0].split("\n") if row[0] else [] for row in bulk.query(sql, to_json(spans))]


def identity_of(model: str, config: Config) -> str:
    """Changes whenever the name comes to mean another model."""
    entry = config.models.get(model)
    return f"{entry.provider}:{entry.model_id}@{entry.base_url or ''}" if entry else f"worker:{model}"


def first_turn_needed(prompt: Prompt, turn: int, step: int) -> int:
    """A turn has at least one message, and a run's input is always shown."""
    return max(min(turn - prompt.window, turn - step + 1), 0) if prompt.window else 0


def build_request(prompt: Prompt, messages: Sequence[str], identity: str, step: int) -> dict[str, Any]:
    """The request, ready for `to_json`. Stored text passes through unparsed wherever it can."""
    if prompt.window and len(messages) > prompt.window:
        messages, identity = _slide(messages, prompt.window, step), ""  # Provider parts depend on what went before.
    request = {
        "system_prompt": prompt.system_prompt,
        "tools": prompt.tools_json,
        "messages": [_for_model(message, identity) for message in messages],
        "settings": prompt.settings,
    }
    return request if prompt.max_tokens is None else {**request, "max_tokens": prompt.max_tokens}


def _slide(messages: Sequence[str], size: int, step: int) -> list[str]:
    """The latest messages, widened to keep calls with their results, the run's input, and a user message first."""
    roles = [message[len('{"role":"') :].partition('"')[0] for message in (text[:24] for text in messages)]
    replies = [at for at, role in enumerate(roles) if role == "assistant"]
    input_at = replies[1 - step] if step > 1 else len(roles)
    while input_at and roles[input_at - 1] == "user":
        input_at -= 1
    cut = len(roles) - size
    while roles[cut] == "tool":
        cut -= 1
    if cut <= input_at:
        return list(messages[roles.index("user", cut) :])
    return [messages[at] for at in range(input_at, cut) if roles[at] == "user"] + list(messages[cut:])


def _for_model(message: str, identity: str) -> Any:
    if '"provider_model":' in message and (parsed := msgspec.json.decode(message)).get("provider_model") != identity:
        return {key: value for key, value in parsed.items() if key not in ("provider_part", "provider_model")}
    return msgspec.Raw(message)
