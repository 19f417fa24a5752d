"""What a model is sent. One function builds it from what is stored, for its worker and for whoever looks later."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from handrail.alternation import with_alternating_roles
from handrail.wire import ToolMessage, UserMessage, to_json
from handrail_server.agents.config.model_specs import ModelConfig
from handrail_server.agents.config.snapshot import Config
from handrail_server.runs import bulk, compacted_history, models
from handrail_server.runs.engine.core.effects import ModelWork
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.engine.model.transcript import FULL_VIEW, SUMMARY_SLOT, SlidingWindow
from handrail_server.tenants.models import VaultModel

_decode_heard: Callable[[str], UserMessage | ToolMessage] = msgspec.json.Decoder(UserMessage | ToolMessage).decode


class TurnRange(NamedTuple):
    """A conversation's messages from one turn up to another, both included."""

    conversation_id: int
    first_turn: int
    last_turn: int


@lru_cache(maxsize=512)
def stored_prompt(tenant_id: int, digest: str) -> Prompt:
    return Prompt.from_body(models.Prompt.objects.get(tenant_id=tenant_id, digest=digest).body)


def stored_messages(spans: Sequence[TurnRange]) -> list[list[str]]:
    """The messages of each span, as the JSON text in which they were stored."""
    select = (
        "SELECT message FROM runs_event WHERE conversation_id = {} AND turn BETWEEN {} AND {} "
        f"AND slot < {SUMMARY_SLOT} ORDER BY turn, slot"
    )
    if not spans or not bulk.on_postgres():
        return [[row[0] for row in bulk.query(select.format("%s", "%s", "%s"), *span)] for span in spans]
    each = select.format("(span->>0)::bigint", "(span->>1)::int", "(span->>2)::int")
    # Compact JSON holds no line break, so one can stand between messages.
    sql = f"SELECT array_to_string(ARRAY({each}), E'\\n') FROM json_array_elements(%s::json) AS span"
    return [row[0].split("\n") if row[0] else [] for row in bulk.query(sql, to_json(spans))]


def model_identity(model: str, config: Config) -> str:
    """Changes whenever the name comes to mean another model."""
    entry = config.models.get(model)
    return vault_model_identity(entry) if entry else f"worker:{model}"


def vault_model_identity(entry: ModelConfig | VaultModel) -> str:
    return f"{entry.provider}:{entry.model_id}@{entry.base_url or ''}"


def uncompacted_range(conversation_id: int, work: ModelWork, prompt: Prompt) -> TurnRange | None:
    """The stored messages that a request is made of, unless compaction has a part in it."""
    if work.summary or work.view != FULL_VIEW:
        return None
    # A turn has at least one message, unless its request got no reply. The run's input is always shown.
    first = max(min(work.turn - prompt.window, work.slide.input_turn), 0) if prompt.window and work.slide else 0
    return TurnRange(conversation_id, first, work.turn)


def build_request(
    conversation_id: int, work: ModelWork, prompt: Prompt, identity: str, messages: Sequence[str] | None
) -> dict[str, Any]:
    """Ready for `to_json`. `messages` are those of its plain span. They pass through unparsed wherever they can."""
    request: dict[str, Any]
    must_alternate = _may_need_alternation(identity)
    request = {"system_prompt": prompt.system_prompt, "tools": prompt.tools_json, "settings": prompt.settings}
    if work.summary:
        request = compacted_history.summary_request(conversation_id, work.view, work.summary, prompt)
    elif messages is None:
        shown = compacted_history.messages_in_view(conversation_id, work.view, work.turn)
        # Provider parts depend on what went before them.
        request["messages"] = [
            _for_model(text, identity if turn > work.view.changed_at else "") for turn, text in shown
        ]
    else:
        if prompt.window and work.slide and len(messages) > prompt.window:
            messages, identity = _slide(messages, prompt.window, work.slide), ""
        request["messages"] = [_for_model(message, identity) for message in messages]
    if must_alternate:
        request["messages"] = [
            msgspec.Raw(to_json(each)) for each in with_alternating_roles(map(_heard, request["messages"]))
        ]
    if work.for_code is None or prompt.max_tokens is not None:  # A served agent makes its own calls.
        request["max_tokens"] = work.reserved.max_tokens
    return request


def _may_need_alternation(identity: str) -> bool:
    """Handrail's workers see to that themselves, but Norns' workers hand the history to LiteLLM as it is.

    LiteLLM names a model `provider/model`. A bare name is Anthropic's or OpenAI's, and those take any order.
    """
    kind, _, model = identity.partition(":")
    return kind == "worker" and "/" in model and not model.startswith(("anthropic/", "gemini/"))


def _heard(message: Any) -> UserMessage | ToolMessage | msgspec.Raw:
    """A user's message or a result as a value. The model's own turn stays as it was stored."""
    text = to_json(message)
    if text.startswith('{"role":"assistant"'):
        return msgspec.Raw(text)
    return _decode_heard(text)


def _slide(messages: Sequence[str], size: int, slide: SlidingWindow) -> list[str]:
    """The latest messages, widened to keep calls with their results, the run's input, and a user message first."""
    roles = [message[len('{"role":"') :].partition('"')[0] for message in (text[:24] for text in messages)]
    replies = [at for at, role in enumerate(roles) if role == "assistant"]
    input_at = replies[-slide.replies_since] if slide.replies_since else len(roles)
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
