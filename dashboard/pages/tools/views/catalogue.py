"""The catalogue: every tool that agents can be offered, and who serves it.

JOINED: The tenant's workers: whether each is alive, and what it is doing.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from django.core.paginator import Paginator

from handrail_server.dashboard.pages.base.forms.drafts import Form
from handrail_server.dashboard.pages.base.responses import Page, Partial, Redirect
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.payloads import one_line, pretty_json
from handrail_server.tenants.base.errors import Conflict, NotFound
from handrail_server.workers import presence

_PER_PAGE = 50
_MOST_ARGUMENTS = 100
_SOURCES = {"worker": "Workers", "mcp": "MCP servers", "builtin": "Built in"}


@dataclass(frozen=True)
class Entry:
    listed: presence.ListedTool
    gist: str
    workers: list[str]
    waiting: int


@dataclass(frozen=True)
class Argument:
    name: str
    type: str
    is_required: bool
    description: str


def catalogue(visit: Visit) -> Page:
    now = presence.presence(visit.actor)
    # A tenant's own tools are what it came to see.
    tools = sorted(now.tools(), key=lambda each: each.source == "builtin")
    source, text = visit.query.get("source", ""), visit.query.get("q", "").strip().casefold()
    found = [
        each
        for each in tools
        if (source not in _SOURCES or each.source == source)
        and text in f"{each.tool.name} {each.mcp_server or ''} {each.tool.description}".casefold()
    ]
    rows = Paginator(found, _PER_PAGE).get_page(visit.number("page") or 1)
    context = {
        "tab": "catalogue",
        "rows": rows,
        "entries": _entries(visit, now, list(rows)),
        "sources": _SOURCES,
        "has_only_builtins": not (source or text or now.config.tools),
    }
    return Page("tools/catalogue.html", "Tools", "tools", context, ("tools/entries.html",))


def tool_detail(visit: Visit, name: str) -> Page:
    return Page("tools/tool.html", name, "tools", _detail(visit, name))


def tool_partial(visit: Visit, name: str) -> Partial:
    return Partial("tools/detail.html", _detail(visit, name))


def forget(visit: Visit, form: Form, name: str) -> Redirect:
    try:
        presence.forget_tool(visit.actor, name)
    except Conflict as in_use:
        return Redirect(visit.url("tools"), in_use.message, failed=True)
    return Redirect(visit.url("tools"), f"Forgot {name}.")


def _entries(visit: Visit, now: presence.Presence, tools: list[presence.ListedTool]) -> list[Entry]:
    servers = defaultdict(list)
    for worker in now.workers:
        for name in worker.tools:
            servers[name].append(worker.worker_id)
    waiting = presence.waiting_calls(visit.actor, [each.tool.name for each in tools])
    return [
        Entry(each, one_line(each.tool.description), servers[each.tool.name], waiting.get(each.tool.name, 0))
        for each in tools
    ]


def _detail(visit: Visit, name: str) -> dict[str, Any]:
    now = presence.presence(visit.actor)
    if not (found := [each for each in now.tools() if each.tool.name == name]):
        raise NotFound("This tenant has no tool with that name.")
    entry, schema = _entries(visit, now, found)[0], found[0].tool.input_schema
    arguments = _arguments(schema)
    return {
        "entry": entry,
        "tool": entry.listed.tool,
        "arguments": arguments[:_MOST_ARGUMENTS],
        "more_arguments": len(arguments[_MOST_ARGUMENTS:]),
        "schema": pretty_json(schema),
    }


def _arguments(schema: dict[str, Any]) -> list[Argument]:
    required, arguments = schema.get("required"), []
    for name, given in schema.get("properties", {}).items():
        facts = given if isinstance(given, dict) else {}
        is_required = isinstance(required, list) and name in required
        arguments.append(Argument(name, _type_of(facts), is_required, str(facts.get("description", ""))))
    return arguments


def _type_of(facts: Any) -> str:
    """In a word or a few. The schema below it has the rest."""
    if not isinstance(facts, dict):
        return "any"
    if isinstance(values := facts.get("enum"), list):
        return one_line(" | ".join(map(pretty_json, values)))
    if isinstance(others := facts.get("anyOf") or facts.get("oneOf"), list):
        return one_line(" | ".join(dict.fromkeys(map(_type_of, others))))
    named = facts.get("type") or str(facts.get("$ref", "any")).rpartition("/")[2]
    return " | ".join(map(str, named)) if isinstance(named, list) else str(named)


_WORKERS_PER_PAGE = 50


def worker_list(visit: Visit) -> Page:
    context = {
        "tab": "workers",
        "rows": Paginator(presence.worker_statuses(visit.actor), _WORKERS_PER_PAGE).get_page(visit.number("page") or 1),
        "hosted_is_up": presence.presence(visit.actor).hosted_is_up,
    }
    return Page("tools/workers.html", "Workers", "tools", context, ("tools/pulses.html",), every_tree=True)
