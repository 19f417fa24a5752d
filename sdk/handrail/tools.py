"""One call of a tool: its deadline, its thread, and whatever it returns or raises as an outcome."""

import asyncio
import contextvars
import inspect
import logging
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from handrail import wire
from handrail.calls import ApprovalRequired, Context, Deferred, ToolError, context_of
from handrail.signature import Signature

logger = logging.getLogger("handrail.worker")

Invoke = Callable[[dict[str, Any], Context, Executor], Awaitable[Any]]
"""Takes the model's arguments, the context, and the threads for sync code."""


@dataclass(frozen=True)
class ServedTool:
    declared: wire.Tool
    invoke: Invoke
    timeout: float | None = None

    async def serve(self, task: wire.ToolTask, threads: Executor) -> wire.ToolOutcome:
        if self.declared.requires_approval and not task.approved:  # Whatever the server takes this tool to be.
            return wire.ApprovalRequired()
        context = context_of(task)
        deadline = asyncio.timeout(self.timeout)
        try:
            async with deadline:
                result = await self.invoke(task.input, context, threads)
        except ToolError as error:
            return wire.Failure(str(error) or "The tool failed.")
        except ApprovalRequired as demand:
            return wire.ApprovalRequired(str(demand.reason))
        except Deferred:
            return wire.Deferred()
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # A CancelledError may also be the tool's own, from something that it awaited. That call needs an answer.
            if isinstance(error, asyncio.CancelledError) and _is_being_cancelled():
                context.cancelled.set()
                raise
            if deadline.expired():
                context.cancelled.set()
                logger.warning("The tool %s timed out in run %s", task.tool_name, task.run_id)
                advice = "It may have taken effect, and may still be running."
                return wire.Failure(f"{task.tool_name} didn't finish within {self.timeout:g} s. {advice}")
            logger.exception("The tool %s failed in run %s", task.tool_name, task.run_id)
            return wire.Failure(f"{type(error).__name__}: {error}")
        try:
            return wire.ToolReply(to_jsonable_python(result, inf_nan_mode="null"))
        except ValueError as error:
            logger.error("The result of the tool %s can't be written as JSON: %s", task.tool_name, error)
            return wire.Failure(f"{task.tool_name} ran, but its result can't be written as JSON: {error}")


def invoker(function: Callable[..., Any], signature: Signature) -> Invoke:
    async def invoke(arguments: dict[str, Any], context: Context, threads: Executor) -> Any:
        try:
            positional, named = signature.bind(arguments, context)
        except ValidationError as error:
            raise wrong_arguments(error) from None
        if inspect.iscoroutinefunction(function):
            return await function(*positional, **named)

        def call() -> Any:
            try:
                return function(*positional, **named)
            except StopIteration as error:  # A future can't hold one, and would never finish.
                raise RuntimeError("the function raised StopIteration") from error

        result = await asyncio.get_running_loop().run_in_executor(threads, contextvars.copy_context().run, call)
        return await result if inspect.isawaitable(result) else result  # A plain decorator around an async function.

    return invoke


def wrong_arguments(error: ValidationError) -> ToolError:
    faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
    return ToolError(f"The arguments are wrong, so nothing ran. {'; '.join(faults)}")


def _is_being_cancelled() -> bool:
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
