"""How much a request may hold. The engine has no tokenizer: it counts bytes, and learns from what providers report."""

import re
from typing import NamedTuple

from handrail.wire import Failure
from runs.engine.prompt import Prompt
from runs.engine.state import Overflow, State
from runs.engine.transition import Transition

USUAL_BYTES_PER_TOKEN = 4

_MARGIN = 0.9
"""For the error of the estimate, where it is the output that would not fit."""
_AFTER_OVERFLOW = 0.6
"""The share of a history that proved too long which the next request may keep."""

_OVERFLOW_TEXT = re.compile(r"(?:litellm\.)?ContextWindowExceededError|.*exceeds the available context size", re.S)
_WINDOW_IN_ERROR = re.compile(
    r"available context size \((\d{3,9}) tokens\)"  # llama.cpp
    r"|maximum context length is (\d{3,9})"  # OpenAI, vLLM, OpenRouter
    r"|tokens > (\d{3,9}) maximum"  # Anthropic
    r"|maximum number of tokens allowed \((\d{3,9})\)"  # Google
)


class Window(NamedTuple):
    tokens: int
    max_tokens: int
    """For the reply."""
    bytes_per_token: float
    ceiling: int | None
    """In bytes, if a larger request has overflowed."""

    def room(self, output_tokens: int, share: float | None = None) -> int:
        """The bytes that fit beside so much output. With `share`, those that fit with room to spare."""
        tokens: float = self.tokens - output_tokens
        if share is not None:
            tokens = min(self.tokens * share, tokens * _MARGIN)
        size = int(tokens * self.bytes_per_token)
        return size if self.ceiling is None else min(size, self.ceiling)


def window_for(t: Transition, prompt: Prompt) -> Window:
    overflow, tokens = t.run.overflow, t.terms.context.tokens
    tokens = min(tokens, overflow.window or tokens) if overflow else tokens
    max_tokens = prompt.max_tokens or t.terms.max_tokens_within(tokens)
    return Window(tokens, max_tokens, bytes_per_token(t.state), overflow.ceiling if overflow else None)


def bytes_per_token(state: State) -> float:
    """Never more than usual, so that a worker which counts too few can't make a request too large."""
    if state.measure is None:
        return USUAL_BYTES_PER_TOKEN
    return min(max(state.measure.size / state.measure.tokens, 1), USUAL_BYTES_PER_TOKEN)


def why_too_large(t: Transition, prompt: Prompt, window: Window) -> str | None:
    """What can be said before a request is sent. Some servers would cut it short without a word."""
    compacts = t.definition.compaction_rules is not None
    if not compacts and t.terms.context.source == "default":
        return None
    reply = window.max_tokens if compacts else 0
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
    if whole > window.tokens and not compacts and not prompt.window and t.terms.context.source != "catalogue":
        return f"The request would take about {whole:,} tokens, and {model}. {advice_on_overflow(t)}"
    return None


def is_overflow(failure: Failure) -> bool:
    if failure.error_type is None:  # Workers built on LiteLLM report text alone.
        return _OVERFLOW_TEXT.match(failure.error[:2000]) is not None
    return failure.error_type == "overflow"


def learn_from(t: Transition, failure: Failure) -> Overflow:
    assert t.run.request
    fixed = 0 if t.run.request.summary else t.world.prompt(t.run.prompt).size + t.run.input_size
    said = _WINDOW_IN_ERROR.search(failure.error[:4000])
    window = failure.context_tokens or (int(said[said.lastindex or 0]) if said else None)
    ceiling = fixed + int(max(t.run.request.reserved.size - fixed, 0) * _AFTER_OVERFLOW)
    return Overflow(ceiling, window or (t.run.overflow.window if t.run.overflow else None))


def advice_on_overflow(t: Transition) -> str:
    if t.definition.compaction_rules is None:
        return "Set `compaction: {}` on the agent to have its history shortened, or begin a new conversation."
    return "The history was compacted, and still doesn't fit. Check the model's `context_tokens`."
