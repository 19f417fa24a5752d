"""How much a request may hold. The engine has no tokenizer: it counts bytes, and learns from what providers report."""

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

_MARGIN = 0.9
"""For the error of the estimate, where it is the output that would not fit."""
_AFTER_OVERFLOW = 0.6
"""The share of a history that proved too long which the next request may keep."""

_SMALLEST_OVERFLOW_BYTES = 4000
"""No model's window is too small for a request of fewer bytes."""
_OVERFLOW_TEXT = re.compile(r"(?:litellm\.)?ContextWindowExceededError|.*exceeds the available context size", re.S)
_WINDOW_IN_ERROR = re.compile(
    r"available context size \((\d{3,9}) tokens\)"  # llama.cpp
    r"|(?:context|prompt) length is (?:only )?(\d{3,9})"  # OpenAI, vLLM, OpenRouter, xAI
    r"|tokens > (\d{3,9}) maximum"  # Anthropic
    r"|maximum number of tokens allowed \((\d{3,9})\)"  # Google
)
_ALLOWANCE = re.compile(r"max_?(completion_?|output_?|new_?)?tokens|in the (completion|output)", re.IGNORECASE)
_TOKENS_IN_ERROR = re.compile(
    r"(?:request \(|resulted in |you requested (?:about )?|too long: |input token count \()(\d{3,9})\b"
)


class Window(NamedTuple):
    tokens: int
    max_tokens: int
    """For the reply, where there is room."""
    least_tokens: int
    """What `max_tokens` may shrink to. An agent's own setting never shrinks."""
    bytes_per_token: float
    learnt: Overflow

    def room(self, share: float | None = None) -> int:
        """The bytes that fit beside the reply. With `share`, those that fit with room to spare."""
        return self._room(self.least_tokens, share, self.learnt.ceiling)

    def max_tokens_beside(self, size: int) -> int:
        """The reply's allowance beside a request of so many bytes."""
        left = self.tokens - math.ceil(size / self.bytes_per_token / _MARGIN)
        # After an overflow the window is in doubt, and the allowance may have been what didn't fit.
        if self.learnt.ceiling or self.learnt.refused_allowance:
            return self.least_tokens
        return max(min(self.max_tokens, left), self.least_tokens)

    def room_for_summary(self, summary_tokens: int, share: float) -> int:
        return self._room(summary_tokens, share, self.learnt.summary_ceiling)

    def _room(self, output_tokens: int, share: float | None, ceiling: int | None) -> int:
        tokens: float = self.tokens - output_tokens
        if share is not None:
            tokens = min(self.tokens * share, tokens * _MARGIN)
        size = int(tokens * self.bytes_per_token)
        return size if ceiling is None else min(size, ceiling)


def window_for(t: DecisionContext, prompt: Prompt) -> Window:
    learnt, terms = t.run.overflow or Overflow(), t.terms
    tokens = min(terms.context.tokens, learnt.window or terms.context.tokens)
    max_tokens = prompt.max_tokens or terms.max_tokens_within(tokens)
    density = min(bytes_per_token(t.state), learnt.bytes_per_token or USUAL_BYTES_PER_TOKEN)
    return Window(tokens, max_tokens, prompt.max_tokens or min(max_tokens, DEFAULT_OUTPUT_TOKENS), density, learnt)


def bytes_per_token(state: State) -> float:
    """Never more than usual, so that a worker which counts too few can't make a request too large."""
    if state.measure is None:
        return USUAL_BYTES_PER_TOKEN
    return min(max(state.measure.size / state.measure.tokens, 1), USUAL_BYTES_PER_TOKEN)


def why_too_large(t: DecisionContext, prompt: Prompt, window: Window) -> str | None:
    """What can be said before a request is sent. Some servers would cut it short without a word."""
    compacts = t.definition.compaction_rules is not None
    if not compacts and t.terms.context.source == "default":
        return None
    reply = window.least_tokens if compacts else 0
    fixed, whole = (size // USUAL_BYTES_PER_TOKEN for size in (prompt.size, prompt.size + t.state.size))
    message = t.run.input_size // USUAL_BYTES_PER_TOKEN
    model = f"the model '{t.run.origin.model}' takes {window.tokens:,}"
    model += f", of which {reply:,} are for its reply (`max_tokens`)" if reply else ""
    if fixed + reply > window.tokens:
        return (
            f"The system prompt and the {len(prompt.tools)} tools alone take about {fixed:,} tokens, and {model}. "
            "Shorten `system_prompt`, narrow `tools`, or use a model with a larger `context_tokens`."
        )
    if fixed + message + reply > window.tokens:
        return f"The message takes about {message:,} tokens, the prompt and tools {fixed:,}, and {model}."
    if whole > window.tokens and not compacts and not prompt.window and t.terms.is_window_confirmed:
        return f"The request would take about {whole:,} tokens, and {model}. {advice_on_overflow(t)}"
    return None


def is_overflow(failure: Failure) -> bool:
    if failure.error_type is None:  # Workers built on LiteLLM report text alone.
        return _OVERFLOW_TEXT.match(failure.error[:2000]) is not None
    return failure.error_type == "overflow"


def may_be_overflow(t: DecisionContext, failure: Failure) -> bool:
    """Whether a shorter request might pass, whatever the error says: providers word an overflow in many ways."""
    assert t.run.request
    size, passed = t.run.request.reserved.size, t.state.measure
    if failure.error_type not in (None, "http") or retries.status_of(failure) not in (400, 413, 422):
        return False
    has_history = t.state.size > t.run.input_size
    return has_history and size >= _SMALLEST_OVERFLOW_BYTES and (passed is None or size > passed.size)


def refuses_default_allowance(t: DecisionContext, failure: Failure) -> bool:
    """Whether the error is about a `max_tokens` that Handrail chose, and can make smaller. Hosts cap it differently."""
    assert t.run.request
    can_shrink = t.run.request.reserved.max_tokens > DEFAULT_OUTPUT_TOKENS and t.definition.max_tokens is None
    is_refusal = failure.error_type == "overflow" or retries.status_of(failure) in (400, 422)
    return can_shrink and is_refusal and not t.run.request.summary and bool(_ALLOWANCE.search(failure.error[:4000]))


def learn_from(t: DecisionContext, failure: Failure) -> Overflow:
    assert t.run.request
    learnt, size, error = t.run.overflow or Overflow(), t.run.request.reserved.size, failure.error[:4000]
    said = _WINDOW_IN_ERROR.search(error)
    window = failure.context_tokens or (int(said[said.lastindex or 0]) if said else learnt.window)
    if t.run.request.summary:
        return replace(learnt, window=window, summary_ceiling=size // 2)
    if counted := _TOKENS_IN_ERROR.search(error):
        learnt = replace(learnt, bytes_per_token=max(size / max(int(counted[1]), 1), 1))
    fixed = t.world.prompt(t.run.prompt).size + t.run.input_size
    return replace(learnt, window=window, ceiling=fixed + int(max(size - fixed, 0) * _AFTER_OVERFLOW))


def advice_on_overflow(t: DecisionContext) -> str:
    if t.definition.compaction_rules is None:
        return "Set `compaction: {}` on the agent to have its history shortened, or begin a new conversation."
    return "Compaction could not make it fit. If the model's `context_tokens` is right, lower `compaction.start_at`."
