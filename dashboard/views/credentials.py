"""Credentials: what uses each, and entering, rotating and deleting one. No secret is ever sent back."""

from datetime import date
from typing import NamedTuple

from django.db.models import Prefetch, prefetch_related_objects

from handrail_server.dashboard.views.drafts import Draft, Form, refused
from handrail_server.dashboard.views.page import Again, Done, Page
from handrail_server.dashboard.views.visit import Visit
from handrail_server.runs import last_calls, spending
from handrail_server.tenants import vault
from handrail_server.tenants.models import Credential, VaultModel
from handrail_server.tenants.refusals import Conflict, Invalid
from handrail_server.tenants.roles import Permission


class Dependant(NamedTuple):
    icon: str
    kind: str
    name: str
    url: str


class ShownCredential(NamedTuple):
    row: Credential
    dependants: list[Dependant]
    last_use: str
    """Empty if no model uses it, since only models' calls are recorded by day."""


def show_credentials(visit: Visit, credentials: list[Credential]) -> list[ShownCredential]:
    models = Prefetch("vault_models", VaultModel.objects.only("name", "credential").order_by("name"))
    prefetch_related_objects(credentials, models, "mcp_servers", "search_endpoints")
    names = [model.name for credential in credentials for model in credential.vault_models.all()]
    called, today = last_calls.last_called(visit.tenant, names), spending.today()
    return [ShownCredential(each, _dependants(visit, each), _last_use(each, called, today)) for each in credentials]


def editor(visit: Visit, id: int | None = None) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    stored = None if id is None else vault.get_credential(visit.tenant, id)
    context = {
        "credential": show_credentials(visit, [stored])[0] if stored else None,
        "draft": visit.draft if visit.draft.form else Draft(values={"name": stored.name if stored else ""}),
        "move_minutes": vault.MOVE_WINDOW.seconds // 60,
    }
    return Page("vault/credential.html", f"Rotate {stored.name}" if stored else "Add a credential", "vault", context)


def save(visit: Visit, form: Form, id: int | None = None) -> Done | Again:
    secret = form["secret"].strip()
    try:
        if id is None:
            return Done(visit.url("vault"), f"Added {vault.create_credential(visit.actor, form['name'], secret).name}.")
        name = vault.update_credential(visit.actor, id, name=form["name"], secret=secret or None).name
    except Invalid as refusal:
        echoed = {"name": form["name"], "had_key": "yes" if secret else ""}
        return Again(visit.here(), refused("credential", echoed, refusal, {"name": "name", "secret": "secret"}))
    return Done(visit.url("vault"), f"Rotated {name}." if secret else f"Saved {name}. Its secret is as it was.")


def delete(visit: Visit, form: Form, id: int) -> Done:
    try:
        vault.delete_credential(visit.actor, id)
    except Conflict as in_use:
        return Done(visit.url("vault"), in_use.message, failed=True)
    return Done(visit.url("vault"), "Deleted the credential.")


def _dependants(visit: Visit, credential: Credential) -> list[Dependant]:
    models, servers = credential.vault_models.all(), credential.mcp_servers.all()
    return [
        *(Dependant("model", "Model", each.name, visit.url("model", each.id)) for each in models),
        *(Dependant("tool", "MCP server", each.name, visit.url("mcp-server", each.id)) for each in servers),
        *(Dependant("search", "", "Web search", visit.url("web-search")) for _ in credential.search_endpoints.all()),
    ]


def _last_use(credential: Credential, called: dict[str, date], today: date) -> str:
    if not (models := credential.vault_models.all()):
        return ""
    last = max(called.get(model.name, date.min) for model in models)
    # A call from before the credential was entered went out with another.
    if last < (added := credential.inserted_at.date()):
        return (
            "No model call yet"
            if (today - added).days < last_calls.DAYS
            else f"No model call in {last_calls.DAYS} days"
        )
    return "Last model call " + {0: "today", 1: "yesterday"}.get((today - last).days, f"on {last.day} {last:%b}")
