"""The MCP servers tab: adding, editing and deleting a server, and refreshing its list of tools."""

from dataclasses import replace
from typing import Any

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
from handrail_server.tenants.base.schemas import parse
from handrail_server.tenants.roles import Actor, Permission
from handrail_server.tenants.vault.schema import CredentialChange

_PER_PAGE = 20
_FIELDS = {name: name for name in WrittenServer.model_fields}
_DEFAULT_TIMEOUT = WrittenServer.model_fields["timeout_seconds"].default
_PLACEHOLDERS = {"name": "server", "url": "https://tools.example.com"}
_FORM_ERRORS = (Invalid, Conflict, TooManyRequests, Unavailable)


def server_list(visit: Visit) -> Page:
    context: dict[str, Any] = {"tab": "servers"}
    if not visit.actor.may(Permission.INSPECT):
        return Page("tools/mcp_servers.html", "MCP servers", "tools", context)
    found = mcp_servers.list_servers(visit.actor).order_by("name")
    context["rows"] = visit.paginate(found, size=_PER_PAGE)
    return Page("tools/mcp_servers.html", "MCP servers", "tools", context, ("tools/mcp_server_list.html",))


def editor(visit: Visit, id: int | None = None) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    server = None if id is None else mcp_servers.get_server(visit.actor, id)
    values = {"timeout_seconds": f"{_DEFAULT_TIMEOUT:g}"}
    if server:
        stored = _form_values(mcp_servers.as_written(server))
        values = stored | {"seen": fingerprints(stored)}
    context = {
        "server": server,
        "draft": visit.draft if visit.draft.form else replace(visit.draft, values=values),
        "credentials": credential_options(visit.actor),
    }
    return Page("tools/mcp_server.html", server.name if server else "Add an MCP server", "tools", context)


def save(visit: Visit, form: Form, id: int | None = None) -> Redirect | Redisplay:
    actor = visit.actor
    actor.require(Permission.ADMINISTER)
    echoed = {key: form[key] for key in (*_FIELDS, "seen")} | {"had_key": "yes" if form["key"] else ""}
    try:
        if id is not None:
            require_unchanged(form["seen"], _form_values(mcp_servers.as_written(mcp_servers.get_server(actor, id))))
        data = _read_form(actor, form, id)
        with credential_for_secret(actor, "mcp", form["key"]) as new_credential:
            data["credential"] = new_credential or data["credential"]
            if id is None:
                # Listing the tools is slow, so people click twice. The second click must not find the name taken.
                idempotency_key = visit.idempotency_key(form["csrfmiddlewaretoken"], echoed)
                notice = list_and_save_mcp_server_once(
                    actor, lambda: mcp_servers.draft_new(actor, data), idempotency_key, _tool_count_notice
                )
            else:
                change = mcp_servers.draft_change(actor, id, data)
                # Check again on the row that the action has read. The action itself detects any later change.
                require_unchanged(form["seen"], _form_values(change.before or change.written))
                notice = _tool_count_notice(list_and_save_mcp_server(actor, change))
    except StaleForm as conflict:
        return Redisplay(visit.path, conflict.draft("server", echoed))
    except _FORM_ERRORS as error:
        return Redisplay(visit.path, draft_with_errors("server", echoed, error, _FIELDS | {"secret": "key"}))
    return Redirect(visit.url("mcp-servers"), notice)


def refresh(visit: Visit, form: Form, id: int) -> Redirect:
    try:
        server = list_and_save_mcp_server(visit.actor, mcp_servers.draft_change(visit.actor, id, {}))
    except _FORM_ERRORS as error:
        cause = error.message.removeprefix("url: ")
        return Redirect(visit.url("mcp-servers"), f"The server's tools are unchanged. {cause}", failed=True)
    return Redirect(visit.url("mcp-servers"), _tool_count_notice(server))


def delete(visit: Visit, form: Form, id: int) -> Redirect:
    mcp_servers.delete_server(visit.actor, id)
    return Redirect(visit.url("mcp-servers"), "Deleted the server and its tools.")


def _form_values(server: WrittenServer) -> dict[str, str]:
    stored = server.model_dump()
    return {key: f"{value:g}" if isinstance(value, int | float) else value or "" for key, value in stored.items()}


def _read_form(actor: Actor, form: Form, id: int | None) -> dict[str, Any]:
    errors, has_key = FieldErrors(), bool(form["key"].strip())
    seconds = errors.read(parsing.decimal_number, "timeout_seconds", form["timeout_seconds"])
    data = {
        "name": form["name"],
        "url": form["url"].strip(),
        "credential": form["credential"] or None,
        "auth_header": form["auth_header"].strip() or None,
        "prefix": form["prefix"].strip(),
        "timeout_seconds": _DEFAULT_TIMEOUT if seconds is None else float(seconds),
    }
    if has_key:
        errors.read(parse, CredentialChange, {"secret": form["key"]})
    errors.check(parse_server, data | ({"credential": "typed"} if has_key else {}), _PLACEHOLDERS)
    # If the name is the only problem, the action reports it, since it can tell a double click from a duplicate.
    others = mcp_servers.list_servers(actor).exclude(id=id or 0)
    if errors.fields and "name" not in errors.fields and others.filter(name=form["name"].strip()).exists():
        errors.add("name", "is taken by another MCP server.")
    errors.raise_if_any()
    return data


def _tool_count_notice(server: McpServer) -> str:
    count, skipped = len(server.tools.all()), len(server.skipped)
    return f"{server.name} has {count} tool{pluralize(count)}{f', and {skipped} skipped' if skipped else ''}."
