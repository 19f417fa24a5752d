"""A user's pydantic-ai agent as a Handrail agent. To the engine, a whole run of it is one model call."""

import asyncio
import dataclasses
import inspect
import math
from collections.abc import AsyncIterable, Awaitable, Callable
from typing import Any, TypeAlias

from msgspec.structs import replace
from pydantic_ai import DeferredToolRequests, RunContext
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, ReinjectSystemPrompt
from pydantic_ai.messages import ModelMessage, ModelResponse, UserPromptPart
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.usage import RunUsage

from handrail.ai import request
from handrail.ai.chat_streams import RepairedModel
from handrail.ai.factories import is_factory, resolve_factory
from handrail.ai.failures import UnobservedExchange
from handrail.ai.models import StreamProgress, failure_of, keys_of, without_keys
from handrail.ai.reply import is_out_of_tokens, why_unfinished, with_thinking_apart
from handrail.ai.usage import billed_usd, read_usage
from handrail.json_values import to_json_value
from handrail.redaction import Redactor
from handrail.text import clean_text
from handrail.wire import SERVED_AGENT, Endpoint, Failure, ModelReply, ModelTask, Usage, to_json, unsent_failure
from handrail.worker.connection import OnText
from handrail.worker.context import Context, context_for_task

AnyAgent: TypeAlias = AbstractAgent[Any, Any]
AgentSource: TypeAlias = AnyAgent | Callable[[Context], AnyAgent | Awaitable[AnyAgent]]

_LONGEST_NAME = 100 - len(SERVED_AGENT)
_NO_PROVIDER = Endpoint("handrail", "agent")
"""Earlier turns are kept as text alone, so no provider may take them for its own."""


class ServedAgent:
    def __init__(self, source: AgentSource, name: str | None, description: str | None, deps: Any) -> None:
        if isinstance(source, AbstractAgent):
            own_name, own_description = source.name, source.description
        elif inspect.isroutine(source):
            own_name, own_description = source.__name__, inspect.getdoc(source)
        elif is_factory(source):
            own_name, own_description = None, None
        else:
            raise TypeError(f"{source!r} is not a pydantic-ai agent, nor a function that makes one.")
        chosen = (name or own_name or "").strip()
        if not 1 <= len(chosen) <= _LONGEST_NAME or chosen == "<lambda>":
            raise ValueError(f"The agent needs a name of 1 to {_LONGEST_NAME} characters. Pass name=")
        self.name: str = chosen
        self.description: str | None = own_description if description is None else description
        self._source, self._deps = source, deps

    async def __call__(self, task: ModelTask, on_text: OnText) -> ModelReply | Failure:
        calls = _ModelCalls(StreamProgress(on_text, Redactor()))
        result = await self._attempt(task, calls)
        return replace(result, usage=calls.usage() or result.usage)

    async def _attempt(self, task: ModelTask, calls: "_ModelCalls") -> ModelReply | Failure:
        context, seconds = context_for_task(task), task.settings.get("timeout")
        deadline = asyncio.timeout(seconds)
        try:
            async with deadline:
                agent = await resolve_factory(self._source, context)
                if not isinstance(agent, AbstractAgent):
                    return unsent_failure(f"The factory of {self.name} made {type(agent).__name__}, not an agent.")
                return await _run(agent, await resolve_factory(self._deps, context), task, calls)
        except _Unfinished as unfinished:
            return without_keys(unfinished.failure, calls.model)
        except asyncio.CancelledError as error:
            context.cancelled.set()
            if (current := asyncio.current_task()) and current.cancelling():
                raise
            # Something that the agent awaited was cancelled, and the run still needs an answer.
            return Failure(f"The agent {self.name} failed with {type(error).__name__}.", "refused")
        except Exception as error:
            if deadline.expired():
                context.cancelled.set()
                return Failure(f"The agent didn't finish within {seconds:g} s (model_settings.timeout).", "timeout")
            has_written = calls.progress.has_written
            return failure_of(error, task, calls.model, f"The agent {self.name}", has_written=has_written)


class _Unfinished(Exception):
    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class _ModelCalls(AbstractCapability[Any]):
    """Reads each of the agent's own model calls as Handrail reads any other, before the agent acts on the reply."""

    def __init__(self, progress: StreamProgress) -> None:
        self.progress = progress
        self.used = RunUsage()
        self.model: object = None
        """That of the latest call."""
        self._keys: set[str] = set()
        self._costs: list[float | None] = []

    def usage(self) -> Usage | None:
        """With a cost only if every call had one. A tool may have run another agent on the same usage."""
        known = [cost for cost in self._costs if cost is not None]
        return read_usage(self.used, math.fsum(known) if known and len(known) >= self.used.requests else None)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self.model = model = request_context.model
        if not self._keys.issuperset(keys := set(keys_of(model))):
            self._keys |= keys
            self.progress.end()
            self.progress.redactor = Redactor(*self._keys)
        max_tokens = (request_context.model_settings or {}).get("max_tokens")
        repaired = RepairedModel(model, UnobservedExchange(), max_tokens, self.progress.note_writing)
        return dataclasses.replace(request_context, model=repaired)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        self._costs.append(billed_usd(response.provider_details))
        self.progress.end()
        failure = why_unfinished(response)
        if failure and (response.parts or failure.error_type != "empty"):  # The agent repeats an empty reply itself.
            raise _Unfinished(failure)
        return with_thinking_apart(response)


async def _run(agent: AnyAgent, deps: Any, task: ModelTask, calls: _ModelCalls) -> ModelReply | Failure:
    async def follow(_: object, events: AsyncIterable[object]) -> None:
        async for event in events:
            calls.progress.hear(event)

    history, prompt = _history_and_prompt(task)
    result = await agent.run(
        prompt,
        message_history=history,
        deps=deps,
        usage=calls.used,
        instructions=task.system_prompt.strip() or None,
        infer_name=False,
        event_stream_handler=follow,
        # Given a history, pydantic-ai expects the system prompt to be in it.
        capabilities=[ReinjectSystemPrompt(), calls],
    )
    if isinstance(output := result.output, DeferredToolRequests):
        advice = "Offer such tools with worker.toolset, to an agent that Handrail runs."
        return Failure(f"The agent stopped for an approval or a deferred call, which it can't get. {advice}", "refused")
    if is_out_of_tokens(result.response):  # To continue it would be to run the agent, and its tools, again.
        return Failure("The agent's answer was cut short. Raise `max_tokens` in its own model settings.", "refused")
    text = output if isinstance(output, str) else to_json(to_json_value(output))
    return ModelReply(content=calls.progress.redactor.text(clean_text(text)), finish_reason="stop")


def _history_and_prompt(task: ModelTask) -> tuple[list[ModelMessage], str]:
    """All that was said since the agent's last answer is its prompt."""
    *history, latest = request.messages(task, _NO_PROVIDER, _NO_PROVIDER.provider)
    return history, "\n\n".join(str(part.content) for part in latest.parts if isinstance(part, UserPromptPart))
