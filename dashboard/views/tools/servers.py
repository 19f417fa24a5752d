"""MCP servers: adding one, changing it, and listing its tools again."""

from dataclasses import replace
from typing import Any

from django.core.paginator import Paginator
from django.template.defaultfilters import pluralize

from agents import mcp_servers
from agents.mcp_schema import WrittenServer
from agents.models import McpServer
from dashboard.views import numbers
from dashboard.views.drafts import Form, refused
from dashboard.views.page import Again, Done, Page
from dashboard.views.tools.typed_keys import credential_options, typed_key
from dashboard.views.visit import Visit
from tenants.receipts import make_ticket
from tenants.refusals import Conflict, Invalid, TooMany, Unavailable
from tenants.roles import Permission
from workers.mcp_listing import list_and_save, list_and_save_once

_PER_PAGE = 20
_FIELDS = {name: name for name in WrittenServer.model_fields}
_USUAL_TIMEOUT = WrittenServer.model_fields["timeout_seconds"].default
_WORTH_RETRYING = (Invalid, Conflict, TooMany, Unavailable)


def servers(visit: Visit) -> Page:
    context: dict[str, Any] = {"tab": "servers"}
    if not visit.actor.may(Permission.INSPECT):
        return Page("tools/servers.html", "MCP servers", "tools", context)
    found = mcp_servers.list_servers(visit.actor).order_by("name")
    context["rows"] = Paginator(found, _PER_PAGE).get_page(visit.number("page") or 1)
    return Page("tools/servers.html", "MCP servers", "tools", context, ("tools/server_list.html",))


def editor(visit: Visit, id: int | None = None) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    server = None if id is None else mcp_servers.get_server(visit.actor, id)
    stored = mcp_servers.as_written(server).model_dump() if server else {"timeout_seconds": _USUAL_TIMEOUT}
    values = {key: f"{value:g}" if isinstance(value, int | float) else value or "" for key, value in stored.items()}
    context = {
        "server": server,
        "draft": visit.draft if visit.draft.form else replace(visit.draft, values=values),
        "credentials": credential_options(visit.actor),
    }
    return Page("tools/server.html", server.name if server else "Add an MCP server", "tools", context)


def save(visit: Visit, form: Form, id: int | None = None) -> Done | Again:
    actor = visit.actor
    actor.require(Permission.ADMINISTER)
    echoed = {key: form[key] for key in _FIELDS} | {"had_key": "yes" if form["key"] else ""}
    try:
        with typed_key(actor, "mcp", form["key"]) as typed:
            data = _server_data(form, typed)
            if id is None:
                # The listing takes long enough for a second click, which must not be told that the name is taken.
                ticket = make_ticket(actor, visit.path, repr((form["csrfmiddlewaretoken"], echoed)), None)
                notice = list_and_save_once(actor, lambda: mcp_servers.draft_new(actor, data), ticket, _listed)
            else:
                notice = _listed(list_and_save(actor, mcp_servers.draft_change(actor, id, data)))
    except _WORTH_RETRYING as refusal:
        return Again(visit.path, refused("server", echoed, refusal, _FIELDS | {"secret": "key"}))
    return Done(visit.url("mcp-servers"), notice)


def refresh(visit: Visit, form: Form, id: int) -> Done:
    try:
        server = list_and_save(visit.actor, mcp_servers.draft_change(visit.actor, id, {}))
    except _WORTH_RETRYING as refusal:
        cause = refusal.message.removeprefix("url: ")
        return Done(visit.url("mcp-servers"), f"Its tools stay as they were. {cause}", failed=True)
    return Done(visit.url("mcp-servers"), _listed(server))


def delete(visit: Visit, form: Form, id: int) -> Done:
    mcp_servers.delete_server(visit.actor, id)
    return Done(visit.url("mcp-servers"), "Deleted the server and its tools.")


def _server_data(form: Form, new_credential: str | None) -> dict[str, Any]:
    seconds = numbers.decimal_number("timeout_seconds", form["timeout_seconds"])
    return {
        "name": form["name"],
        "url": form["url"].strip(),
        "credential": new_credential or form["credential"] or None,
        "auth_header": form["auth_header"].strip() or None,
        "prefix": form["prefix"].strip(),
        "timeout_seconds": _USUAL_TIMEOUT if seconds is None else float(seconds),
    }


def _listed(server: McpServer) -> str:
    count, skipped = len(server.tools.all()), len(server.skipped)
    return f"{server.name} has {count} tool{pluralize(count)}{f', and {skipped} skipped' if skipped else ''}."
