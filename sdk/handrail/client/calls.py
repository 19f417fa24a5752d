"""Finding tool calls across runs: the filters, what is returned, and the plans that both clients run."""

import json
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, Literal, TypedDict

from msgspec import Struct

from handrail.client.exchange import Plan, receive
from handrail.client.records import Found
from handrail.client.routes import Routes, as_parameters
from handrail.client.transfers import partial_file

Outcome = Literal["waiting", "running", "succeeded", "failed", "denied", "not_run", "unknown"]


class CallFilters(TypedDict, total=False):
    """A call must pass all that are given. None counts as not given."""

    tool: str | None
    agent: str | int | None
    user: str | None
    run_id: int | None
    """That run, and the runs below it."""
    verdict: Literal["allow", "ask", "deny"] | None
    outcome: Outcome | Sequence[Outcome] | None
    since: datetime | None
    until: datetime | None
    """The first moment that is left out. A time without a zone is local."""
    arguments: Mapping[str, Any] | None
    """Values that the arguments must have, by dotted path, such as `{"customer.id": 7}`."""
    q: str | None
    """Words to find in the tool's name, the arguments or the result."""


class Call(Struct, frozen=True, kw_only=True):
    """A tool call that a model made, whether or not it ran."""

    id: int
    tool_call_id: str
    tool: str
    arguments: dict[str, Any]
    """After any edit. A call that was sent had these."""
    original_arguments: dict[str, Any] | None
    """What the model gave, if an approver edited the arguments."""
    verdict: str | None
    approvers: list[str]
    denied_by: str | None
    outcome: str
    """An `Outcome`. With `unknown`, the call may have run."""
    run_id: int
    sequence: int
    agent_id: int
    agent: str
    user: str | None
    called_at: datetime
    ended_at: datetime | None


class CallCount(Struct, frozen=True, kw_only=True):
    """How many calls pass some filters, and for how many end users they were made."""

    calls: int
    outcomes: dict[str, int]
    users: int
    users_affected: int
    """The users with a call that was sent to its tool, or may have been."""
    calls_without_user: int
    index_behind: bool


class CallExport(Struct, frozen=True, kw_only=True):
    """A CSV file of calls that has been saved."""

    path: Path
    index_behind: bool
    """If true, calls may be missing from the file."""


def list_calls(routes: Routes, filters: CallFilters, limit: int | None) -> Plan[Found[Call]]:
    return (yield from routes.search("/calls", Call, limit, **(yield from _query(routes, filters))))


def count_calls(routes: Routes, filters: CallFilters) -> Plan[CallCount]:
    return (yield from routes.read("/calls/count", CallCount, **(yield from _query(routes, filters))))


def export_calls(routes: Routes, filters: CallFilters, to: Path) -> Plan[CallExport]:
    query = yield from _query(routes, filters)
    with partial_file(to) as partial:
        headers = yield from receive("/calls.csv", partial.content, None, routes.retry_for, query)
        is_behind = headers.get("Handrail-Index-Behind") == "true"
        name = "calls-incomplete.csv" if is_behind else "calls.csv"
        return CallExport(path=partial.finish(name), index_behind=is_behind)


def _query(routes: Routes, filters: CallFilters) -> Plan[dict[str, Any]]:
    if unknown := filters.keys() - CallFilters.__optional_keys__:
        raise TypeError(f"{min(unknown)!r} is not a filter. Choose from: {', '.join(CallFilters.__annotations__)}")
    query: dict[str, Any] = {name: value for name, value in filters.items() if value is not None}
    query["agent_id"] = yield from routes.agent_id(query.pop("agent", None))
    if not isinstance(query.get("outcome", ""), str):
        query["outcome"] = ",".join(query["outcome"])
    query["argument"] = [text for path, value in query.pop("arguments", {}).items() for text in _written(path, value)]
    return as_parameters({name: value for name, value in query.items() if value is not None})


def _written(path: str, value: Any) -> Iterator[str]:
    """A filter for each plain value in `value`."""
    if isinstance(value, Mapping | list | tuple) and not value:
        raise ValueError(f"the filter on {path} is empty, so it would match every call")
    if isinstance(value, Mapping):
        yield from (text for key, item in value.items() for text in _written(f"{path}.{key}", item))
    elif isinstance(value, list | tuple):
        yield from (text for item in value for text in _written(path, item))
    elif isinstance(value, Decimal):
        yield f"{path}={value:f}"
    else:
        yield f"{path}={value if isinstance(value, str) else json.dumps(value)}"
