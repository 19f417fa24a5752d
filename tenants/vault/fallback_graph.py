"""The graph that the `fallbacks` of a tenant's models form. It has no cycle, and names only models of the vault."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import suggest

MAX_FALLBACKS = 10
"""The most fallbacks that a model may list, and that one call tries."""

FallbackGraph = Mapping[str, Sequence[str]]
"""Each model's `fallbacks`, by the model's name."""


def walk(graph: FallbackGraph, model: str) -> Iterator[tuple[str, str]]:
    """Each model that `model` falls back to, once and in the order in which they are tried, with the model naming it.

    A fallback's own fallbacks come before the next one in the list.
    """
    seen: set[str] = set()
    pending = [(name, model) for name in reversed(graph.get(model, ()))]
    while pending:
        name, named_by = pending.pop()
        if name not in seen:
            seen.add(name)
            yield name, named_by
            pending += [(following, name) for following in reversed(graph.get(name, ()))]


def chain(graph: FallbackGraph, model: str) -> tuple[str, ...]:
    """The model, and then the models that one call falls back to, in the order in which they are tried."""
    return model, *(name for name, _ in islice(walk(graph, model), MAX_FALLBACKS))


def falling_back_to(graph: FallbackGraph, model: str) -> list[str]:
    """The models that have `model` in their own `fallbacks`."""
    return sorted(name for name, fallbacks in graph.items() if model in fallbacks)


def require_valid(graph: FallbackGraph, model: str) -> None:
    """Raises Invalid if the model's fallbacks have an unknown name, or lead back to the model."""
    if unknown := next((name for name in graph[model] if name not in graph), None):
        others = [name for name in graph if name != model]
        advice = suggest(unknown, others) if others else "Add that model first."
        raise Invalid.field("fallbacks", f"there is no model called '{unknown}' in the vault. {advice}")
    named_by = dict(walk(graph, model))
    if model in named_by:
        cycle = [named_by[model], model]
        while cycle[0] != model:
            cycle.insert(0, named_by[cycle[0]])
        raise Invalid.field("fallbacks", f"would make a cycle: {' → '.join(cycle)}. Remove one of these fallbacks.")
