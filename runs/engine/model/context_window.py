"""Estimates how much fits into the model's context window, and recognises errors about an overflow.

The engine has no tokenizer. It counts bytes, and learns how many bytes make a token from what providers report.
"""

import math
import re
from typing import NamedTuple

from msgspec.structs import replace

from handrail.wire import Failure
from handrail_server.agents.config.model_specs import DEFAULT_OUTPUT_TOKENS
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.state import Overflow, State
from handrail_server.runs.engine.model import retries
from handrail_server.runs.engine.model.prompt import Prompt

USUAL_BYTES_PER_TOKEN = 4

_NO_OVERFLOW = Overflow()
_MARGIN = 0.9
"""Only this share of the room beside the reply is used, because the number of tokens is an estimate."""
_AFTER_OVERFLOW = 0.6
"""After an overflow, the next request may keep this share of the history."""

_SMALLEST_OVERFLOW_BYTES = 4000
"""A request of fewer bytes fits the window of any model."""
_OVERFLOW_TEXT = re.compile(r"(?:litellm\.)?ContextWindowExceededError|.*exceeds the available context size", re.S)
_WINDOW_IN_ERROR = re.compile(
    r"available context size \((\d{3,9}) tokens\)"  # llama.cpp
    r"|(?:context|prompt) length is (?:only )?(\d{3,9})"  # OpenAI, vLLM, OpenRouter, xAI
    r"|tokens > (\d{3,9}) maximum"  # Anthropic
    r"|maximum number of tokens allowed \((\d{3,9})\)"  # Google
)
_MENTIONS_MAX_TOKENS = re.compile(
    r"max_?(completion_?|output_?|new_?)?tokens|in the (completion|output)", re.IGNORECASE
)
_TOKENS_IN_ERROR = re.compile(
    r"(?:request \(|resulted in |you requested (?:about )?|too long: |input token count \()(\d{3,9})\b"
)


class ContextWindow(NamedTuple):
    """The model's context window, as far as one run knows it."""

    tokens: int
    max_tokens: int
    """The `max_tokens` of a request that has room for it."""
    min_tokens: int
    """The least that `max_tokens` may shrink to. An agent's own setting never shrinks."""
    bytes_per_token: float
    overflow: Overflow

    def room(self, share: float | None = None) -> int:
        """How many bytes of request fit beside the reply. With `share`, also within that share of the window."""
        return self._room(self.min_tokens, share, self.overflow.ceiling)

    def max_tokens_beside(self, size: int) -> int:
        """The `max_tokens` for a request of `size` bytes."""
        left = self.tokens - math.ceil(size / self.bytes_per_token / _MARGIN)
        return max(min(self.max_tokens, left), self.min_tokens)

    def room_for_summary(self, summary_tokens: int, share: float) -> int:
        return self._room(summary_tokens, share, self.overflow.summary_ceiling)

    def _room(self, output_tokens: int, share: float | None, ceiling: int | None) -> int:
        tokens: float = self.tokens - output_tokens
        if share is not None:
            tokens = min(self.tokens * share, tokens * _MARGIN)
        size = int(tokens * self.bytes_per_token)
        return size if ceiling is None else min(size, ceiling)


def window_for(ctx: DecisionContext, prompt: Prompt) -> ContextWindow:
    overflow, spec = ctx.run.overflow or _NO_OVERFLOW, ctx.model_spec
    tokens = min(spec.context.tokens, overflow.window or spec.context.tokens)
    chosen = prompt.max_tokens
    if chosen and ctx.run.fallback and spec.output.source != "default":  # The agent chose it for its own model.
        chosen = min(chosen, spec.max_tokens_within(tokens))
    max_tokens = chosen or spec.max_tokens_within(tokens)
    min_tokens = chosen or min(max_tokens, DEFAULT_OUTPUT_TOKENS)
    # After an overflow the size of the window is in doubt, and `max_tokens` may have been what didn't fit.
    if overflow.ceiling or ctx.run.max_tokens_rejected:
        max_tokens = min_tokens
    density = min(bytes_per_token(ctx.state), overflow.bytes_per_token or USUAL_BYTES_PER_TOKEN)
    return ContextWindow(tokens, max_tokens, min_tokens, density, overflow)


def bytes_per_token(state: State) -> float:
    """Never more than usual, so that a worker which reports too few tokens can't make a request too large."""
    if state.measure is None:
        return USUAL_BYTES_PER_TOKEN
    return min(max(state.measure.size / state.measure.tokens, 1), USUAL_BYTES_PER_TOKEN)


def too_large_error(ctx: DecisionContext, prompt: Prompt, window: ContextWindow) -> str | None:
    """The error for a request that clearly can't fit. Some servers would silently truncate such a request."""
    compacts = ctx.compaction_rules is not None
    if not compacts and ctx.model_spec.context.source == "default":
        return None
    for_reply = window.min_tokens if compacts else 0
    prompt_tokens = prompt.size // USUAL_BYTES_PER_TOKEN
    input_tokens = ctx.run.input_size // USUAL_BYTES_PER_TOKEN
    total = (prompt.size + ctx.state.size) // USUAL_BYTES_PER_TOKEN
    if max(prompt_tokens + input_tokens + for_reply, total) <= window.tokens:
        return None
    capacity = f"the model '{ctx.run.model}' takes {window.tokens:,}"
    capacity += f", of which {for_reply:,} are for its reply (`max_tokens`)" if for_reply else ""
    if prompt_tokens + for_reply > window.tokens:
        return (
            f"The system prompt and the {len(prompt.tools)} tools alone take about {prompt_tokens:,} tokens, "
            f"and {capacity}. Shorten `system_prompt`, narrow `tools`, or use a model with a larger `context_tokens`."
        )
    if prompt_tokens + input_tokens + for_reply > window.tokens:
        return (
            f"The message takes about {input_tokens:,} tokens, the prompt and tools {prompt_tokens:,}, and {capacity}."
        )
    if not compacts and not prompt.window and ctx.model_spec.is_window_confirmed:
        return f"The request would take about {total:,} tokens, and {capacity}. {overflow_advice(ctx)}"
    return None


def is_overflow(failure: Failure) -> bool:
    """Whether the error says that the request didn't fit the context window."""
    if failure.error_type is None:  # Workers built on LiteLLM report only text.
        return _OVERFLOW_TEXT.match(failure.error[:2000]) is not None
    return failure.error_type == "overflow"


def may_be_overflow(ctx: DecisionContext, failure: Failure) -> bool:
    """Whether a shorter request might succeed, whatever the error says. Providers word an overflow in many ways."""
    assert ctx.run.request
    size, accepted = ctx.run.request.reserved.size, ctx.state.measure
    if failure.error_type not in (None, "http") or retries.status_of(failure) not in (400, 413, 422):
        return False
    has_history = ctx.state.size > ctx.run.input_size
    return has_history and size >= _SMALLEST_OVERFLOW_BYTES and (accepted is None or size > accepted.size)


def rejects_default_max_tokens(ctx: DecisionContext, failure: Failure) -> bool:
    """Whether the error is about a `max_tokens` that Handrail chose and can lower. Hosts differ in their maximum."""
    assert ctx.run.request
    request = ctx.run.request
    if request.summary or ctx.definition.max_tokens is not None or request.reserved.max_tokens <= DEFAULT_OUTPUT_TOKENS:
        return False
    if ctx.run.caller and ctx.world.prompt(ctx.run.prompt).max_tokens is not None:
        return False
    is_rejection = failure.error_type == "overflow" or retries.status_of(failure) in (400, 422)
    return is_rejection and bool(_MENTIONS_MAX_TOKENS.search(failure.error[:4000]))


def learn_from_overflow(ctx: DecisionContext, failure: Failure) -> Overflow:
    """Adds to what the run knows: the window and the token count if the error names them, and a lower ceiling."""
    assert ctx.run.request
    overflow, size, error = ctx.run.overflow or _NO_OVERFLOW, ctx.run.request.reserved.size, failure.error[:4000]
    named = _WINDOW_IN_ERROR.search(error)
    window = failure.context_tokens or (int(named[named.lastindex or 0]) if named else overflow.window)
    if ctx.run.request.summary:
        return replace(overflow, window=window, summary_ceiling=size // 2)
    if counted := _TOKENS_IN_ERROR.search(error):
        overflow = replace(overflow, bytes_per_token=max(size / max(int(counted[1]), 1), 1))
    fixed = ctx.world.prompt(ctx.run.prompt).size + ctx.run.input_size
    return replace(overflow, window=window, ceiling=fixed + int(max(size - fixed, 0) * _AFTER_OVERFLOW))


def overflow_advice(ctx: DecisionContext) -> str:
    if ctx.run.caller and ctx.run.caller.owns_history:
        return "Send a shorter history."
    if ctx.compaction_rules is None:
        return "Set `compaction: {}` on the agent to have its history shortened, or begin a new conversation."
    return "Compaction could not make it fit. If the model's `context_tokens` is right, lower `compaction.start_at`."
