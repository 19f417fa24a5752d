"""MCP servers: adding one, changing it, and listing its tools again."""

from dataclasses import replace
from typing import Any

from django.core.paginator import Paginator
from django.template.defaultfilters import pluralize

from handrail_server.agents.models import McpServer
from handrail_server.agents.tools import mcp_servers
from handrail_server.agents.tools.mcp_servers import WrittenServer, parse_server
from handrail_server.dashboard.pages.base.forms import parsing
from handrail_server.dashboard.pages.base.forms.credential_fields import credential_for_secret, credential_options
from handrail_server.dashboard.pages.base.forms.drafts import FieldErrors, Form, draft_with_errors
from handrail_server.dashboard.pages.base.forms.edit_conflicts import StaleForm, fingerprints, require_unchanged
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.runs.tasks.probes import list_and_save_mcp_server, list_and_save_mcp_server_once
from handrail_server.tenants.base.errors import Conflict, Invalid, TooManyRequests, Unavailable
from handrail_server.tenants.base.idempotency import make_idempotency_key
from handrail_server.tenants.base.schemas import parse
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.vault.schema import CredentialChange

_PER_PAGE = 20
_FIELDS = {name: name for name in WrittenServer.model_fields}
_USUAL_TIMEOUT = WrittenServer.model_fields["timeout_seconds"].default
_STAND_INS = {"name": "server", "url": "https://tools.example.com"}
_WORTH_RETRYING = (Invalid, Conflict, TooManyRequests, Unavailable)


def server_list(visit: Visit) -> Page:
    context: dict[str, Any] = {"tab": "servers"}
    if not visit.actor.may(Permission.INSPECT):
        return Page("tools/servers.html", "MCP servers", "tools", context)
    found = mcp_servers.list_servers(visit.actor).order_by("name")
    context["rows"] = Paginator(found, _PER_PAGE).get_page(visit.number("page") or 1)
    return Page("tools/servers.html", "MCP servers", "tools", context, ("tools/server_list.html",))


def editor(visit: Visit, id: int | None = None) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    server = None if id is None else mcp_servers.get_server(visit.actor, id)
    values = {"timeout_seconds": f"{_USUAL_TIMEOUT:g}"}
    if server:
        stored = _texts(mcp_servers.as_written(server))
        values = stored | {"seen": fingerprints(stored)}
    context = {
        "server": server,
        "draft": visit.draft if visit.draft.form else replace(visit.draft, values=values),
        "credentials": credential_options(visit.actor),
    }
    return Page("tools/server.html", server.name if server else "Add an MCP server", "tools", context)


def save(visit: Visit, form: Form, id: int | None = None) -> Redirect | Redisplay:
    actor = visit.actor
    actor.require(Permission.ADMINISTER)
    echoed = {key: form[key] for key in (*_FIELDS, "seen")} | {"had_key": "yes" if form["key"] else ""}
    try:
        if id is not None:
            require_unchanged(form["seen"], _texts(mcp_servers.as_written(mcp_servers.get_server(actor, id))))
        data = _server_data(actor, form, id)
        with credential_for_secret(actor, "mcp", form["key"]) as typed:
            data["credential"] = typed or data["credential"]
            if id is None:
                # The listing takes long enough for a second click, which must not be told that the name is taken.
                idempotency_key = make_idempotency_key(
                    actor, visit.path, repr((form["csrfmiddlewaretoken"], echoed)), None
                )
                notice = list_and_save_mcp_server_once(
                    actor, lambda: mcp_servers.draft_new(actor, data), idempotency_key, _listed
                )
            else:
                change = mcp_servers.draft_change(actor, id, data)
                # From here on the action itself refuses if the server changes.
                require_unchanged(form["seen"], _texts(change.before or change.written))
                notice = _listed(list_and_save_mcp_server(actor, change))
    except StaleForm as overtaken:
        return Redisplay(visit.path, overtaken.draft("server", echoed))
    except _WORTH_RETRYING as refusal:
        return Redisplay(visit.path, draft_with_errors("server", echoed, refusal, _FIELDS | {"secret": "key"}))
    return Redirect(visit.url("mcp-servers"), notice)


def refresh(visit: Visit, form: Form, id: int) -> Redirect:
    try:
        server = list_and_save_mcp_server(visit.actor, mcp_servers.draft_change(visit.actor, id, {}))
    except _WORTH_RETRYING as refusal:
        cause = refusal.message.removeprefix("url: ")
        return Redirect(visit.url("mcp-servers"), f"Its tools stay as they were. {cause}", failed=True)
    return Redirect(visit.url("mcp-servers"), _listed(server))


def delete(visit: Visit, form: Form, id: int) -> Redirect:
    mcp_servers.delete_server(visit.actor, id)
    return Redirect(visit.url("mcp-servers"), "Deleted the server and its tools.")


def _texts(server: WrittenServer) -> dict[str, str]:
    stored = server.model_dump()
    return {key: f"{value:g}" if isinstance(value, int | float) else value or "" for key, value in stored.items()}


def _server_data(actor: Actor, form: Form, id: int | None) -> dict[str, Any]:
    faults, has_key = FieldErrors(), bool(form["key"].strip())
    seconds = faults.read(parsing.decimal_number, "timeout_seconds", form["timeout_seconds"])
    data = {
        "name": form["name"],
        "url": form["url"].strip(),
        "credential": form["credential"] or None,
        "auth_header": form["auth_header"].strip() or None,
        "prefix": form["prefix"].strip(),
        "timeout_seconds": _USUAL_TIMEOUT if seconds is None else float(seconds),
    }
    if has_key:
        faults.read(parse, CredentialChange, {"secret": form["key"]})
    faults.check(parse_server, data | ({"credential": "typed"} if has_key else {}), _STAND_INS)
    # By itself a taken name is left to the action, which can tell a second click from a second server.
    others = mcp_servers.list_servers(actor).exclude(id=id or 0)
    if faults.fields and "name" not in faults.fields and others.filter(name=form["name"].strip()).exists():
        faults.add("name", "is taken by another MCP server.")
    faults.refuse()
    return data


def _listed(server: McpServer) -> str:
    count, skipped = len(server.tools.all()), len(server.skipped)
    return f"{server.name} has {count} tool{pluralize(count)}{f', and {skipped} skipped' if skipped else ''}."
