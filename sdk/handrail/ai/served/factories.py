"""Resolves arguments, such as `deps`, that are either a value or a sync or async function of the `Context`."""

import functools
import inspect
from typing import Any

from handrail.worker.context import Context


def is_factory(given: Any) -> bool:
    """True for a function, a class or a partial. Any other object is a value, even if it has a `__call__`."""
    return inspect.isroutine(given) or isinstance(given, type | functools.partial)


async def resolve_factory(given: Any, context: Context) -> Any:
    return await maybe_await(given(context)) if is_factory(given) else given


async def maybe_await(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
