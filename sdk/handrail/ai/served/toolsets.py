"""Serves the tools of a pydantic-ai toolset from a worker. The toolset sees each call as a run with one step."""

import contextlib
import functools
import hashlib
import logging
import re
import sys
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai import Agent, RunContext, ToolDefinition, ToolReturn, exceptions
from pydantic_ai.models.test import TestModel
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_ai.usage import RunUsage

from handrail import wire
from handrail.ai.served.factories import is_factory, maybe_await, resolve_factory
from handrail.ai.served.returned_files import with_files
from handrail.tool_schemas import sanitize_tool_name
from handrail.worker.connection import Refused
from handrail.worker.context import ApprovalRequired, Context, Deferred, OutcomeUnknown, ToolError
from handrail.worker.tool_calls import Attempt, ServedTool, was_interrupted, wrong_arguments

logger = logging.getLogger("handrail.worker")

_NO_MODEL = TestModel(model_name="handrail")
"""A RunContext must have a model, and a worker has no access to the agent's real one."""


@dataclass
class ServedToolset:
    """A toolset with the options that were given to `Worker.toolset`."""

    toolset: AbstractToolset[Any]
    deps: Any
    listing_deps: Any
    side_effect: bool | Mapping[str, bool] | None
    idempotent: bool | Mapping[str, bool] | None
    timeout: float | None
    on_external: Callable[[Context, str, dict[str, Any]], object] | None

    def __post_init__(self) -> None:
        if not isinstance(self.toolset, AbstractToolset):
            raise TypeError(f"{self.toolset!r} is not a pydantic-ai toolset.")
        # MCP is an optional extra. If it isn't imported, no toolset has an MCP server.
        if "pydantic_ai.mcp" in sys.modules:
            from handrail.ai.served.mcp_toolset import with_mcp_servers_wrapped

            self.toolset = with_mcp_servers_wrapped(self.toolset)

    async def open(self, stack: contextlib.AsyncExitStack) -> list[ServedTool]:
        """Enters the toolset and lists its tools.

        The toolset stays entered until `stack` closes, so that an MCP server's process lasts from one call to the next.
        """
        ctx = _run_context(self.listing_deps if is_factory(self.deps) else self.deps, Context())
        try:
            entered = await self.toolset.for_run(ctx)
            await stack.enter_async_context(entered)
            tools = await (await entered.for_run_step(ctx)).get_tools(ctx)
        except Exception as error:
            advice = " If listing them needs deps, pass listing_deps=." if is_factory(self.deps) else ""
            raise Refused(f"the tools of {self.toolset.label} can't be listed: {error!r}.{advice}") from error
        for choice in (self.side_effect, self.idempotent):
            if isinstance(choice, Mapping) and (unknown := choice.keys() - tools.keys()):
                raise Refused(f"{self.toolset.label} has no tool {min(unknown)!r}. It has {', '.join(tools)}")
        names = _safe_names(tools)
        return [
            ServedTool(
                self._declare(names[name], name, tool.tool_def),
                functools.partial(self._invoke, entered, name),
                self.timeout,
            )
            for name, tool in tools.items()
        ]

    def _declare(self, safe_name: str, name: str, definition: ToolDefinition) -> wire.Tool:
        if definition.kind == "external" and not self.on_external:
            raise Refused(f"the tool {name} is external, and nobody would hear of its calls. Pass on_external=")
        hints = definition.annotations
        return wire.Tool(
            safe_name,
            definition.description or "",
            definition.parameters_json_schema,
            side_effect=_flag_for(self.side_effect, name, not (hints and hints.read_only)),
            idempotent=_flag_for(self.idempotent, name, bool(hints and hints.idempotent)),
            requires_approval=definition.kind == "unapproved",
        )

    async def _invoke(
        self, entered: AbstractToolset[Any], name: str, arguments: dict[str, Any], context: Context, attempt: Attempt
    ) -> Any:
        results: list[Any] = []
        try:
            with Agent.using_thread_executor(attempt):
                deps = await resolve_factory(self.deps, context)
                ctx = _run_context(deps, context)
                async with self._for_call(entered, ctx) as toolset:
                    # The tools are listed again, because a filter or a `prepare` may hide this one from these deps.
                    if (tool := (await toolset.get_tools(ctx)).get(name)) is None:
                        raise ToolError(f"{name} is not available in this conversation.")
                    ctx = replace(ctx, tool_name=name, max_retries=tool.max_retries)
                    validated = await _validated_arguments(tool, arguments, ctx)
                    if tool.tool_def.kind == "unapproved" and not context.approved:
                        raise ApprovalRequired
                    attempt.mark_called()
                    if tool.tool_def.kind == "external" and self.on_external:
                        await maybe_await(self.on_external(context, name, validated))
                        raise Deferred
                    results.append(await toolset.call_tool(name, validated, ctx, tool))
        except (exceptions.ModelRetry, exceptions.ToolFailed) as error:
            if attempt.has_begun and was_interrupted(error):  # pydantic-ai reports a tool's own `timeout` in this way.
                raise OutcomeUnknown(f"{error.message} The call may have taken effect.") from None
            raise ToolError(error.message) from None
        except exceptions.ApprovalRequired as request:
            raise ApprovalRequired((request.metadata or {}).get("reason", "")) from None
        except exceptions.CallDeferred:
            raise Deferred from None
        except Exception:
            if not results:
                raise
            logger.exception("The tool %s succeeded, but closing its toolset failed", name)
        return with_files(_for_model(results[0]))

    @contextlib.asynccontextmanager
    async def _for_call(
        self, entered: AbstractToolset[Any], ctx: RunContext[Any]
    ) -> AsyncIterator[AbstractToolset[Any]]:
        toolset = await self.toolset.for_run(ctx)
        async with contextlib.nullcontext() if toolset is entered else toolset:
            yield await toolset.for_run_step(ctx)


def _run_context(deps: Any, context: Context) -> RunContext[Any]:
    return RunContext(
        deps=deps,
        model=_NO_MODEL,
        usage=RunUsage(),
        run_id=str(context.run_id),
        conversation_id=context.conversation_key,
        metadata=dict(context.metadata),
        tool_call_id=context.idempotency_key,
        tool_call_approved=context.approved,
    )


async def _validated_arguments(
    tool: ToolsetTool[Any], arguments: dict[str, Any], ctx: RunContext[Any]
) -> dict[str, Any]:
    try:
        validated: dict[str, Any] = tool.args_validator.validate_json(wire.to_json(arguments))
    except ValidationError as error:
        raise wrong_arguments(error) from None
    if tool.args_validator_func:
        await maybe_await(tool.args_validator_func(ctx, **validated))
    return validated


def _for_model(result: Any) -> Any:
    """Drops a ToolReturn's metadata, which is meant only for the application."""
    if not isinstance(result, ToolReturn):
        return result
    return {"result": result.return_value, "content": result.content} if result.content else result.return_value


def _safe_names(names: Collection[str]) -> dict[str, str]:
    """Maps each name to one that every provider accepts. Policies use these, so the listing's order doesn't matter."""
    sanitized = {name: sanitize_tool_name(name) for name in names}
    taken = list(sanitized.values())
    return {
        name: safe
        if re.fullmatch(wire.TOOL_NAME, safe) and (safe == name or taken.count(safe) == 1)
        else f"{safe[:55]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"
        for name, safe in sanitized.items()
    }


def _flag_for(choice: bool | Mapping[str, bool] | None, name: str, declared: bool) -> bool:
    """The user's value of a flag for this tool, or else the value that the tool declares."""
    if isinstance(choice, Mapping):
        return choice.get(name, declared)
    return declared if choice is None else choice
