"""Finds the code that a served agent's `output_type` runs, so that it is no way round a policy.

An output function that the model calls as a tool is judged like any other tool. In every other form there is no call to
judge, so the function is refused if a rule could apply to it.
"""

import functools
import inspect
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import Any

from pydantic_ai import NativeOutput, PromptedOutput, RunContext, TextOutput, ToolOutput

from handrail.tool_schemas import sanitize_tool_name

_DEFAULT_TOOL_NAME = "final_result"


class UnjudgedOutput(Exception):
    """Stops the agent's run, because it could run a function that policy can't judge."""


def policy_name(name: str) -> str:
    """`orders.find` is `orders_find` in policies, as it is for a served toolset."""
    return sanitize_tool_name(name)[:64]


def names_by_tool(ctx: RunContext[Any]) -> dict[str, str]:
    """For each output tool that runs a function, the name that its author gave: the tool's, or else the function's."""
    assert ctx.tool_manager
    names = {}
    for name, tool in (ctx.tool_manager.tools or {}).items():
        processor = getattr(tool.toolset, "processors", {}).get(name) if tool.tool_def.kind == "output" else None
        # pydantic-ai has no public way to ask before the call. If this finds nothing, `refuse_if_policed` still holds.
        if schema := getattr(processor, "_function_schema", None):
            names[name] = schema.function.__name__ if name.startswith(_DEFAULT_TOOL_NAME) else name
    return names


def unjudged_functions(output_type: Any, *, as_tool: bool = True) -> Iterator[str]:
    """The names of the functions that this `output_type` runs without a tool call of their own."""
    if isinstance(output_type, Sequence):
        for each in output_type:
            yield from unjudged_functions(each, as_tool=as_tool)
    elif isinstance(output_type, ToolOutput):
        yield from unjudged_functions(output_type.output)
    elif isinstance(output_type, NativeOutput | PromptedOutput):
        yield from unjudged_functions(output_type.outputs, as_tool=False)
    elif isinstance(output_type, TextOutput):
        yield _name_of(output_type.output_function)
    elif isinstance(output_type, type) and hasattr(output_type, "keys_type"):  # `Choices` with actions.
        yield from map(_name_of, filter(callable, getattr(output_type, "values", {}).values()))
    # pydantic calls a partial while it validates the arguments.
    elif isinstance(output_type, functools.partial) or (inspect.isroutine(output_type) and not as_tool):
        yield _name_of(output_type)


def refuse_if_policed(name: str | None, policed_tools: Sequence[str]) -> None:
    """None stands for a function whose name is not known, to which any rule could apply."""
    if any(name is None or fnmatchcase(policy_name(name), pattern) for pattern in policed_tools):
        raise UnjudgedOutput(
            f"The agent's output function{f' {name}' if name else ''} did not run. A policy or a pause could stop it, "
            "and it can be judged only if the model calls it as a tool. Pass `output_type=ToolOutput(function)`."
        )


def _name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)
