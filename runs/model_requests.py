"""Builds the request for a model call from the stored prompt and messages.

The same code serves the worker's task and the later view of what the model saw, so the two can't differ.
"""

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
from cachetools import LRUCache, cached

from handrail.alternation import with_alternating_roles
from handrail.wire import CACHE_PROMPT_ONLY, MIB, ToolMessage, UserMessage, to_json
from handrail_server.agents.config.cache import cached_per_config
from handrail_server.agents.config.model_specs import ModelConfig
from handrail_server.agents.config.snapshot import Config
from handrail_server.runs import bulk, compacted_history, models
from handrail_server.runs.engine.core.effects import ModelWork
from handrail_server.runs.engine.model.prompt import Prompt
from handrail_server.runs.engine.model.transcript import FULL_VIEW, SUMMARY_SLOT, SlidingWindow
from handrail_server.runs.files import prompts as file_prompts
from handrail_server.tenants.models import VaultModel


class _Role(msgspec.Struct):
    """A message of which only the role is parsed."""

    role: str


_read_role = msgspec.json.Decoder(_Role).decode
_read_user_or_tool: Callable[[str], UserMessage | ToolMessage] = msgspec.json.Decoder(UserMessage | ToolMessage).decode


class TurnRange(NamedTuple):
    """A conversation's messages from `first_turn` through `last_turn`."""

    conversation_id: int
    first_turn: int
    last_turn: int


_prompts: LRUCache[tuple[int, str], Prompt] = LRUCache(128 * MIB, lambda prompt: max(prompt.size, MIB // 4))
"""It holds 512 prompts of a usual size. Callers over HTTP can bring any number of large ones."""


@cached(_prompts, lock=threading.Lock())
def stored_prompt(tenant_id: int, digest: str) -> Prompt:
    return Prompt.from_body(models.Prompt.objects.get(tenant_id=tenant_id, digest=digest).body)


def is_prompt_cached(tenant_id: int, digest: str) -> bool:
    return (tenant_id, digest) in _prompts


def stored_messages(ranges: Sequence[TurnRange]) -> list[list[str]]:
    """The messages of each range, as the JSON text in which they were stored."""
    select = (
        "SELECT message FROM runs_event WHERE conversation_id = {} AND turn BETWEEN {} AND {} "
        f"AND slot < {SUMMARY_SLOT} ORDER BY turn, slot"
    )
    if not ranges or not bulk.on_postgres():
        return [[row[0] for row in bulk.query(select.format("%s", "%s", "%s"), *turns)] for turns in ranges]
    each = select.format("(span->>0)::bigint", "(span->>1)::int", "(span->>2)::int")
    # One round trip for all ranges. Compact JSON contains no line break, so line breaks can separate the messages.
    sql = f"SELECT array_to_string(ARRAY({each}), E'\\n') FROM json_array_elements(%s::json) AS span"
    return [row[0].split("\n") if row[0] else [] for row in bulk.query(sql, to_json(ranges))]


def model_identity(model: str, config: Config) -> str:
    """Identifies the real model behind a name. It changes when a vault model is pointed at another model or URL."""
    if (entry := config.models.get(model)) is None:
        return f"worker:{model}"
    identity = vault_model_identity(entry)
    return f"{identity}#{model}" if model in _fallbacks_with_a_twin(config) else identity


@cached_per_config
def _fallbacks_with_a_twin(config: Config) -> frozenset[str]:
    """The fallbacks that are the same real model as another entry of the vault, usually under another account.

    OpenAI rejects reasoning that was encrypted for another account, so each needs an identity of its own.
    """
    counts = Counter(map(vault_model_identity, config.models.values()))
    fallbacks = {name for names in config.fallbacks.values() for name in names}
    entries = config.models.items()
    return frozenset(name for name, entry in entries if name in fallbacks and counts[vault_model_identity(entry)] > 1)


def vault_model_identity(entry: ModelConfig | VaultModel) -> str:
    return f"{entry.provider}:{entry.model_id}@{entry.base_url or ''}"


def uncompacted_range(conversation_id: int, work: ModelWork, prompt: Prompt) -> TurnRange | None:
    """The turns that a request's messages come from. None for a summary, or if the history has been compacted."""
    if work.summary or work.view != FULL_VIEW:
        return None
    # For a window of N messages, N turns are enough: each has a message, unless its request got no reply.
    # The run's input is always included.
    first = max(min(work.turn - prompt.window, work.slide.input_turn), 0) if prompt.window and work.slide else 0
    return TurnRange(conversation_id, first, work.turn)


def build_request(
    conversation_id: int,
    work: ModelWork,
    prompt: Prompt,
    identity: str,
    messages: Sequence[str] | None,
    unread_files: Callable[[list[Any]], Mapping[str, str]],
) -> dict[str, Any]:
    """Returns the request, ready for `to_json`. Stored messages pass through unparsed where possible.

    `messages` are those of `uncompacted_range`, or only the new ones if the worker has the rest. If that range is None,
    pass None. `unread_files` takes a history with files, and says by id why the request must leave any of them out.
    """
    request: dict[str, Any]
    if work.summary:
        request = compacted_history.summary_request(conversation_id, work.view, work.summary, prompt)
    else:
        request = {"system_prompt": prompt.system_prompt, "tools": prompt.tools_json, "settings": prompt.settings}
        request["messages"] = _history(conversation_id, work, prompt, identity, messages)
        if messages and _slides(work, prompt, messages) and prompt.settings.get("cache", True):
            request["settings"] = prompt.settings | {"cache": CACHE_PROMPT_ONLY}
        if work.has_files:
            request["messages"] = file_prompts.announce(request["messages"], unread_files(request["messages"]))
    if _may_need_alternation(identity):
        alternating = with_alternating_roles(map(_parse_unless_assistant, request["messages"]))
        request["messages"] = [msgspec.Raw(to_json(message)) for message in alternating]
    if work.for_code is None or prompt.max_tokens is not None:  # A served agent chooses its own default.
        request["max_tokens"] = work.reserved.max_tokens
    return request


def _history(
    conversation_id: int, work: ModelWork, prompt: Prompt, identity: str, messages: Sequence[str] | None
) -> list[Any]:
    """A reply's provider part is valid only after the same earlier messages, so it is dropped where those changed."""
    if messages is None:
        shown = compacted_history.messages_in_view(conversation_id, work.view, work.turn)
        return [_for_model(text, identity if turn > work.view.changed_at else "") for turn, text in shown]
    if _slides(work, prompt, messages):
        assert prompt.window
        assert work.slide
        return [_for_model(text, "") for text in _sliding_window(messages, prompt.window, work.slide)]
    return [_for_model(text, identity) for text in messages]


def _slides(work: ModelWork, prompt: Prompt, messages: Sequence[str]) -> bool:
    """Whether a sliding window drops messages. The history then begins elsewhere at each step, so no cache helps."""
    return bool(prompt.window and work.slide and len(messages) > prompt.window)


def _may_need_alternation(identity: str) -> bool:
    """Whether the model may reject two user messages in a row, on a worker that would not merge them.

    Handrail's workers fix the order of roles themselves, but Norns' workers pass the history to LiteLLM unchanged.
    LiteLLM names a model `provider/model`. A bare name is Anthropic's or OpenAI's, and those accept any order.
    """
    kind, _, model = identity.partition(":")
    return kind == "worker" and "/" in model and not model.startswith(("anthropic/", "gemini/"))


def _parse_unless_assistant(message: Any) -> UserMessage | ToolMessage | msgspec.Raw:
    """Parses a user's message or a tool result. The model's own reply stays exactly as it was stored."""
    text = to_json(message)
    return msgspec.Raw(text) if _read_role(text).role == "assistant" else _read_user_or_tool(text)


def _sliding_window(messages: Sequence[str], size: int, slide: SlidingWindow) -> list[str]:
    """The last `size` messages, adjusted so that the history stays valid.

    Calls stay with their results, the run's input is included, and the first message is a user's.
    """
    roles = [_read_role(message).role for message in messages]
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
    """Removes a reply's provider part, such as signed thinking, unless the model `identity` produced it."""
    if '"provider_model":' in message and (parsed := msgspec.json.decode(message)).get("provider_model") != identity:
        return {key: value for key, value in parsed.items() if key not in ("provider_part", "provider_model")}
    return msgspec.Raw(message)
