"""For the installation's owner: its owners, its own keys, its shared workers, and its audit log."""

from handrail_server.dashboard.views.audit.sentences import sentence
from handrail_server.dashboard.views.drafts import Form
from handrail_server.dashboard.views.page import Again, Done, Page
from handrail_server.dashboard.views.settings.api_keys import create_once, key_page
from handrail_server.dashboard.views.settings.frame import kept_grants, outcome_notice, paged, settings_page
from handrail_server.dashboard.views.visit import Visit
from handrail_server.tenants import audit, installation_keys, owning
from handrail_server.tenants.refusals import Conflict, Invalid
from handrail_server.workers import sharing

_ROLES = {"owner": "Owner: manages every tenant", "worker": "Shared worker: serves every tenant"}
_UNDER_TENANTS = {"tab": "tenants"}


def owners(visit: Visit) -> Page:
    owner = owning.owner_of(visit.user)
    rows = [(user, owning.list_grants(owner, user)) for user in owning.list_owners(owner)]
    return settings_page(visit, "owners", "Owners", {**_UNDER_TENANTS, "part": "owners", "rows": rows})


def remove_owner(visit: Visit, form: Form, id: int) -> Done:
    owner = owning.owner_of(visit.user)
    user = owning.get_owner(owner, id)
    try:
        outcome = owning.remove_owner(owner, user, kept_grants(form))
    except (Conflict, Invalid) as refusal:
        return Done(visit.url("owners"), refusal.message, failed=True)
    notice = outcome_notice(f"{user.email} is no longer an owner.", outcome)
    return Done(visit.url("settings" if user == visit.user else "owners"), notice)


def keys(visit: Visit) -> Page:
    listed = installation_keys.list_keys(owning.owner_of(visit.user))
    context = {**_UNDER_TENANTS, "part": "owner-keys", "revoke_at": "owner-key-revoke"}
    return key_page(visit, "owner_keys", "The installation's keys", listed, _ROLES, context)


def create_key(visit: Visit, form: Form) -> Again:
    owner = owning.owner_of(visit.user)
    return create_once(visit, form, "owner-keys", lambda name, role: installation_keys.create_key(owner, name, role))


def revoke_key(visit: Visit, form: Form, id: int) -> Done:
    return Done(
        visit.url("owner-keys"), f"Revoked {installation_keys.revoke_key(owning.owner_of(visit.user), id).name}."
    )


def workers(visit: Visit) -> Page:
    owning.owner_of(visit.user)
    context = {
        **_UNDER_TENANTS,
        "part": "shared-workers",
        "pulses": sharing.shared_workers(),
        "tools": sharing.shared_tools(),
    }
    return settings_page(visit, "shared_workers", "Shared workers", context, "settings/shared_list.html")


def forget_tool(visit: Visit, form: Form, name: str) -> Done:
    try:
        sharing.forget_shared_tool(owning.owner_of(visit.user), name)
    except Conflict as in_use:
        return Done(visit.url("shared-workers"), in_use.message, failed=True)
    return Done(visit.url("shared-workers"), f"Forgot {name}.")


def log(visit: Visit) -> Page:
    page = paged(visit, audit.list_installations(owning.owner_of(visit.user)))
    context = {
        **_UNDER_TENANTS,
        "part": "owner-audit",
        "entries": page,
        "rows": [(row, sentence(row)) for row in page],
    }
    return settings_page(visit, "owner_audit", "The installation's audit log", context)
