"""Suites of saved runs with checks: what is returned, and the plans that both clients run."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, Required, TypedDict

from msgspec import Struct

from handrail.client.errors import NotFound
from handrail.client.exchange import Plan
from handrail.client.routes import Routes, Usd


class Check(TypedDict, total=False):
    """Something that a draft must do, or must not do. docs/reference/suites.md says which keys each kind takes."""

    kind: Required[Literal["must_call", "must_not_call", "output_contains", "output_fits", "rubric"]]
    tool: str | None
    arguments: dict[str, Any] | None
    step: int | None
    text: str | None
    json_schema: dict[str, Any] | None


class SuiteSettings(TypedDict, total=False):
    judge: str | None
    """The model that judges rubrics."""
    max_cost_usd: Usd | None
    """The cap of each eval of the suite that names none."""


class Suite(Struct, frozen=True, kw_only=True):
    """Saved runs of one agent. `runs` and `checks` are counts."""

    id: int
    name: str
    agent: str
    agent_id: int
    judge: str | None
    max_cost_usd: Decimal | None
    runs: int
    checks: int


class SuiteRun(Struct, frozen=True, kw_only=True):
    """A run in a suite, with its checks."""

    run_id: int
    checks: list[Check]
    added_by: str
    inserted_at: datetime


class SuggestedCheck(Struct, frozen=True, kw_only=True):
    """A ready-made check for a call that a person denied or edited."""

    check: Check
    reason: str
    recommended: bool


class FileDraft(Struct, frozen=True, kw_only=True):
    """What an agent file would change in a suite's agent."""

    agent: str
    place: str
    changes: dict[str, Any]
    untried: list[str]
    """The file's other changes, which an eval doesn't try."""
    warnings: list[str]


def get(routes: Routes, suite: str | int) -> Plan[Suite]:
    if isinstance(suite, int):
        return (yield from routes.read(f"/suites/{suite}", Suite))
    if found := (yield from routes.read("/suites", list[Suite], name=suite)):
        return found[0]
    names = ", ".join(repr(each.name) for each in (yield from routes.search("/suites", Suite, 20)))
    raise NotFound(f"There is no suite {suite!r}. The tenant has {names or 'none'}.", 404)


def update(routes: Routes, suite: str | int, name: str | None, settings: SuiteSettings) -> Plan[Suite]:
    renamed = {} if name is None else {"name": name}
    return (yield from routes.change((yield from _path(routes, suite)), Suite, **renamed, **settings))


def delete(routes: Routes, suite: str | int, part: str = "") -> Plan[None]:
    yield from routes.delete((yield from _path(routes, suite)) + part)


def runs(routes: Routes, suite: str | int) -> Plan[list[SuiteRun]]:
    return (yield from routes.read_all(f"{(yield from _path(routes, suite))}/runs", SuiteRun))


def add(routes: Routes, suite: str | int, run_id: int, checks: Iterable[Check]) -> Plan[SuiteRun]:
    path = yield from _path(routes, suite)
    return (yield from routes.change(f"{path}/runs/{run_id}", SuiteRun, checks=list(checks)))


def draft(routes: Routes, suite: str | int, document: Mapping[str, Any]) -> Plan[FileDraft]:
    return (yield from routes.create(f"{(yield from _path(routes, suite))}/draft", FileDraft, None, **document))


def _path(routes: Routes, suite: str | int) -> Plan[str]:
    return f"/suites/{suite if isinstance(suite, int) else (yield from get(routes, suite)).id}"
