"""Values that a user gives either as they are, or as a sync or async function of the `Context`."""

import functools
import inspect
from typing import Any

from handrail.worker.context import Context


def is_factory(given: Any) -> bool:
    """An object that merely has a `__call__` is taken for the value itself."""
    return inspect.isroutine(given) or isinstance(given, type | functools.partial)


async def resolve_factory(given: Any, context: Context) -> Any:
    return await maybe_await(given(context)) if is_factory(given) else given


async def maybe_await(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
