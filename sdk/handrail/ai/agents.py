"""A user's pydantic-ai agent as a Handrail agent. To the engine, a whole run of it is one model call."""

import asyncio
import inspect
from collections.abc import AsyncIterable, Awaitable, Callable
from typing import Any, TypeAlias

from msgspec.structs import replace
from pydantic_ai import DeferredToolRequests
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import ReinjectSystemPrompt
from pydantic_ai.messages import ModelMessage, UserPromptPart
from pydantic_ai.usage import RunUsage
from pydantic_core import to_json

from handrail.ai import request
from handrail.ai.factories import is_factory, made_for
from handrail.ai.models import failure_of, pass_on_text
from handrail.ai.reply import read_usage
from handrail.calls import Context, context_of
from handrail.connection import OnText
from handrail.text import clean_text
from handrail.wire import SERVED_AGENT, Endpoint, Failure, ModelReply, ModelTask, unsent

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
        used = RunUsage()
        result = await self._attempt(task, used, on_text)
        return replace(result, usage=read_usage(used) or result.usage)

    async def _attempt(self, task: ModelTask, used: RunUsage, on_text: OnText) -> ModelReply | Failure:
        context, seconds = context_of(task), task.settings.get("timeout")
        deadline, agent = asyncio.timeout(seconds), None
        try:
            async with deadline:
                agent = await made_for(self._source, context)
                if not isinstance(agent, AbstractAgent):
                    return unsent(f"The factory of {self.name} made {type(agent).__name__}, not an agent.")
                return await _run(agent, await made_for(self._deps, context), task, used, on_text)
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
            return failure_of(error, task, getattr(agent, "model", None), f"The agent {self.name}")


async def _run(agent: AnyAgent, deps: Any, task: ModelTask, used: RunUsage, on_text: OnText) -> ModelReply | Failure:
    async def follow(_: object, events: AsyncIterable[object]) -> None:
        async for event in events:
            pass_on_text(event, on_text)

    history, prompt = _history_and_prompt(task)
    result = await agent.run(
        prompt,
        message_history=history,
        deps=deps,
        usage=used,
        instructions=task.system_prompt.strip() or None,
        infer_name=False,
        event_stream_handler=follow,
        capabilities=[ReinjectSystemPrompt()],  # Given a history, pydantic-ai expects the system prompt to be in it.
    )
    if isinstance(output := result.output, DeferredToolRequests):
        advice = "Offer such tools with worker.toolset, to an agent that Handrail runs."
        return Failure(f"The agent stopped for an approval or a deferred call, which it can't get. {advice}", "refused")
    text = output if isinstance(output, str) else to_json(output, inf_nan_mode="null").decode()
    return ModelReply(content=clean_text(text), finish_reason="stop")


def _history_and_prompt(task: ModelTask) -> tuple[list[ModelMessage], str]:
    """All that was said since the agent's last answer is its prompt."""
    *history, latest = request.messages(task, _NO_PROVIDER, _NO_PROVIDER.provider)
    return history, "\n\n".join(str(part.content) for part in latest.parts if isinstance(part, UserPromptPart))
