"""Serves a user's pydantic-ai agent as a Handrail agent. Its tool calls run only once the server releases them."""

import asyncio
import dataclasses
import inspect
import math
from collections.abc import AsyncIterable, Awaitable, Callable
from typing import Any, TypeAlias
from urllib.parse import urlsplit

from msgspec.structs import replace
from pydantic_ai import DeferredToolRequests, RunContext
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, ReinjectSystemPrompt
from pydantic_ai.messages import (
    FunctionToolResultEvent,
    ModelResponse,
    OutputToolResultEvent,
    ToolCallPart,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.usage import RunUsage

from handrail.ai.chat_streams import RepairedModel
from handrail.ai.failures import UnobservedExchange
from handrail.ai.file_contents import files_in, load_contents
from handrail.ai.models import StreamProgress, api_keys_of, failure_for, without_api_keys
from handrail.ai.reply import is_out_of_tokens, why_unfinished, with_thinking_split_off
from handrail.ai.served import inner_history
from handrail.ai.served.factories import is_factory, resolve_factory
from handrail.ai.served.inner_calls import CallsExecuted, CallsProposed, ExecuteReleased, StopBeforeCalls
from handrail.ai.served.output_functions import UnjudgedOutput, refuse_if_policed, unjudged_functions
from handrail.ai.served.returned_files import has_file, with_files
from handrail.ai.usage import billed_usd, read_usage
from handrail.files import File, known_files
from handrail.redaction import Redactor
from handrail.text import clean_text
from handrail.wire import (
    SERVED_AGENT,
    Failure,
    FileRef,
    ModelReply,
    ModelTask,
    ModelUsage,
    Usage,
    to_json,
    unsent_failure,
)
from handrail.worker.connection import OnText
from handrail.worker.context import Context, context_for_task
from handrail.worker.task_files import ResultFiles, fetch_file

AnyAgent: TypeAlias = AbstractAgent[Any, Any]
AgentSource: TypeAlias = AnyAgent | Callable[[Context], AnyAgent | Awaitable[AnyAgent]]

_MAX_NAME_CHARS = 100 - len(SERVED_AGENT)


class ServedAgent:
    """Serves model tasks by running an agent, or the agent that a factory makes for each task."""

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
        if not 1 <= len(chosen) <= _MAX_NAME_CHARS or chosen == "<lambda>":
            raise ValueError(f"The agent needs a name of 1 to {_MAX_NAME_CHARS} characters. Pass name=")
        self.name: str = chosen
        self.description: str | None = own_description if description is None else description
        self._source, self._deps = source, deps

    async def __call__(self, task: ModelTask, on_text: OnText) -> ModelReply | Failure:
        calls = _ModelCalls(StreamProgress(on_text, Redactor()))
        result = await self._attempt(task, calls)
        if calls.released:
            redact = calls.progress.redactor.text
            results = tuple(replace(each, content=redact(each.content)) for each in calls.released.results())
            result = replace(result, results=results)
            result = replace(result, may_have_run=True) if isinstance(result, Failure) else result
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
        except UnjudgedOutput as refusal:
            return Failure(str(refusal), "refused", usage=Usage())
        except _UnfinishedReply as unfinished:
            return without_api_keys(unfinished.failure, calls.model)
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
            return failure_for(error, task, calls.model, f"The agent {self.name}", has_written=has_written)


class _UnfinishedReply(Exception):
    """Stops the agent's run, because one of its model's replies didn't end properly."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class _ModelCalls(AbstractCapability[Any]):
    """Checks each of the agent's own model replies as Handrail checks any other, before the agent acts on it."""

    def __init__(self, progress: StreamProgress) -> None:
        self.progress = progress
        self.used = RunUsage()
        self.model: object = None
        """The model of the latest call."""
        self.released: ExecuteReleased | None = None
        """Set once the agent has begun to execute released calls."""
        self.provider_ran_tools = False
        self._by_model: list[ModelUsage] = []
        self._keys: set[str] = set()
        self._costs: list[float | None] = []
        self._own = RunUsage()
        """The part of `used` that `_by_model` has."""

    def usage(self) -> Usage | None:
        """The total usage. It has a cost only if every request had one, including those of agents that a tool ran."""
        known = [cost for cost in self._costs if cost is not None]
        usage = read_usage(self.used, math.fsum(known) if known and len(known) >= self.used.requests else None)
        by_model, others = list(self._by_model), self.used - self._own
        # No hook sees the requests of an agent that a tool ran, but pydantic-ai has priced each by its model.
        if others.cost and others.cost > 0 and (used := read_usage(others, float(others.cost))):
            by_model.append(ModelUsage("pydantic-ai", "other", used))
        return usage and replace(usage, by_model=tuple(by_model))

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self.model = model = request_context.model
        if not self._keys.issuperset(keys := set(api_keys_of(model))):
            self._keys |= keys
            self.progress.end()
            self.progress.redactor = Redactor(*self._keys)
        max_tokens = (request_context.model_settings or {}).get("max_tokens")
        repaired = RepairedModel(model, UnobservedExchange(), max_tokens, self.progress.note_writing)
        return dataclasses.replace(request_context, model=repaired)

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        self._costs.append(cost := billed_usd(response.provider_details))
        if response.model_name and (used := read_usage(response.usage, cost)):
            provider = response.provider_name or request_context.model.system
            self._by_model.append(ModelUsage(provider[:200], response.model_name[:200], used, _host_url(response)))
            self._own.incr(response.usage)
        self.provider_ran_tools |= any(part.part_kind.endswith("-tool-call") for part in response.parts)
        self.progress.end()
        failure = why_unfinished(response)
        # pydantic-ai retries an empty reply by itself.
        if failure and (response.parts or failure.error_type != "empty"):
            raise _UnfinishedReply(failure)
        return with_thinking_split_off(response)


def _host_url(response: ModelResponse) -> str | None:
    """The provider's URL without a password or a query, which may hold a key."""
    url = urlsplit(response.provider_url or "")
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path}"[:200] if url.netloc else None


class _ConversationFiles(AbstractCapability[Any]):
    """Lets the agent's own tools and its output take and give a `File`, as a worker's tools do."""

    def __init__(self, task: ModelTask) -> None:
        self._task = task
        self._given = tuple(files_in(task))
        self._known: dict[str, File] = {}
        self.results = ResultFiles(task.task_id, self._given)
        self.by_call: dict[str, tuple[FileRef, ...]] = {}
        self._output: tuple[Any, str] | None = None
        known_files.set(self._known)

    async def stored(self, value: Any, files: ResultFiles) -> Any:
        """The value as JSON, after its files have been uploaded."""
        value = await files.store(files.serialize(value))
        self._known |= files.by_id
        return value

    async def as_result(self, output: Any) -> tuple[str, tuple[FileRef, ...]]:
        """The agent's output as text, and its files. They are uploaded once, however often this is asked."""
        if self._output is None or self._output[0] is not output:
            text = output if isinstance(output, str) else to_json(await self.stored(with_files(output), self.results))
            self._output = output, text
        return self._output[1], self.results.stored

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: ModelResponse
    ) -> ModelResponse:
        await self.fetch_named(response)
        return response

    async def fetch_named(self, response: ModelResponse) -> None:
        """Fetches the files that the reply's calls name, before pydantic-ai validates their arguments."""
        for ref in self._given:
            if ref.id not in self._known and any(ref.id in call.args_as_json_str() for call in response.tool_calls):
                self._known[ref.id] = await fetch_file(self._task.task_id, ref)

    async def after_tool_execute(self, ctx: RunContext[Any], *, call: ToolCallPart, result: Any, **_: Any) -> Any:
        if has_file(result):
            result = await self.stored(result, files := ResultFiles(self._task.task_id, self._given))
            self.by_call[call.tool_call_id] = files.stored
        return result


async def _run(agent: AnyAgent, deps: Any, task: ModelTask, calls: _ModelCalls) -> ModelReply | Failure:
    """Runs the agent for one step, or executes the task's released calls."""

    async def follow(_: object, events: AsyncIterable[object]) -> None:
        async for event in events:
            calls.progress.on_event(event)
            if calls.released and isinstance(event, FunctionToolResultEvent | OutputToolResultEvent):
                is_output = isinstance(event, OutputToolResultEvent)
                calls.released.note_result(event.part, files.by_call, is_output=is_output)

    history = inner_history.InnerHistory(task, await load_contents(task))
    if answer := history.answer:
        return replace(answer, files=_distinct(*history.made_files, *answer.files), usage=Usage())
    for name in unjudged_functions(agent.output_type):
        refuse_if_policed(name, task.policed_tools)
    files, messages, prompt = _ConversationFiles(task), history.messages(), None
    if task.released:
        turn = history.turns[-1]
        by_own_id = {turn.ids[call.id]: call for call in task.released}
        released = ExecuteReleased(by_own_id, turn.results, task.policed_tools, files.as_result)
        messages[-2:] = [response := released.with_released_arguments(turn.response)]
        await files.fetch_named(response)
        calls.released = released
    elif not history.turns:  # The roles alternate, so the user's messages since the last answer have been joined.
        prompt = next((part.content for part in messages.pop().parts if isinstance(part, UserPromptPart)), "")
    try:
        result = await agent.run(
            prompt,
            message_history=messages,
            deps=deps,
            usage=calls.used,
            instructions=task.system_prompt.strip() or None,
            infer_name=False,
            event_stream_handler=follow,
            # When it is given a history, pydantic-ai expects the system prompt to be in it.
            capabilities=[ReinjectSystemPrompt(), calls, files, calls.released or StopBeforeCalls(task.policed_tools)],
        )
    except CallsProposed as proposed:
        return ModelReply(
            calls.progress.redactor.text(clean_text(proposed.response.text or "")),
            proposed.calls,
            "length" if is_out_of_tokens(proposed.response) else None,
            provider_part=inner_history.stored_reply(proposed.response, proposed.ids, task),
            caller_tools=proposed.tools,
            all_calls_shown=not calls.provider_ran_tools,
        )
    except CallsExecuted as executed:
        assert calls.released
        # The server adds the note about an edit to the result's text.
        unedited = [id for id, call in calls.released.released.items() if not call.note]
        # Of an output function that has run, pydantic-ai would say only that its output was not used.
        exact = set(unedited) - calls.released.output_function_calls
        checkpoint = inner_history.checkpoint_of_results(executed.request, exact)
        return ModelReply(checkpoint=None if calls.released.needs_approval else checkpoint)
    if isinstance(output := result.output, DeferredToolRequests):
        advice = "Offer such tools with worker.toolset, to an agent that Handrail runs."
        return Failure(f"The agent stopped for a deferred call, whose result it can't get. {advice}", "refused")
    if is_out_of_tokens(result.response):
        return Failure("The agent's answer was cut short. Raise `max_tokens` in its own model settings.", "refused")
    text, made = await files.as_result(output)
    answer = ModelReply(
        content=calls.progress.redactor.text(clean_text(text)),
        finish_reason="stop",
        files=_distinct(*history.made_files, *made),
        all_calls_shown=not calls.provider_ran_tools,
    )
    if not calls.released:
        return answer
    # The model wrote this output before it knew what became of its calls. It stands only if all of them ran as asked.
    # What an output function has returned stands anyway, or the model would have to run the function again.
    as_asked = not history.turns[-1].results and not any(call.note for call in task.released)
    stands = (as_asked or calls.released.output_function_calls) and not calls.released.needs_approval
    return ModelReply(checkpoint=inner_history.checkpoint_of_answer(answer) if stands else None)


def _distinct(*files: FileRef) -> tuple[FileRef, ...]:
    return tuple({file.id: FileRef(file.id, file.name, file.media_type, file.size) for file in files}.values())
