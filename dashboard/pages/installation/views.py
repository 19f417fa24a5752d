"""The Installation tab of Settings, for owners only: tenants, owners, keys, shared workers and the audit log."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from django.db.models import Count, Q
from django.http import QueryDict
from django.urls import reverse

from handrail_server.dashboard.pages.audit.presenters import describe_entry
from handrail_server.dashboard.pages.base.forms.form import submitting, tenant_locked
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.installation.forms import (
    CeilingForm,
    DeleteTenantForm,
    PasswordResetForm,
    TenantForm,
)
from handrail_server.dashboard.pages.settings.forms import InvitationForm, KeepGrantsForm, KeyForm
from handrail_server.dashboard.pages.settings.presenters import (
    invitation_secret,
    outcome_notice,
    refusal_notice,
    reset_secret,
    settings_page,
)
from handrail_server.dashboard.pages.settings.views.api_keys import create_and_show, key_list_context
from handrail_server.runs.actions import budgets as budget_actions
from handrail_server.runs.actions import deletion
from handrail_server.runs.queries import usage as usage_queries
from handrail_server.tenants import audit, owner_actions
from handrail_server.tenants.accounts import invitations, members, passwords
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.base.money import Usd, format_dollars
from handrail_server.tenants.base.schemas import StrictSchema, parse
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.models import Tenant
from handrail_server.workers import presence

_KEY_ROLES = {"owner": "Owner: manages every tenant", "worker": "Shared worker: serves every tenant"}


class _Ceiling(StrictSchema):
    budget_ceiling_usd: Usd | None


def tenant_list(visit: Visit) -> Page:
    owner, text = owner_actions.require_owner(visit.user), visit.query.get("q", "").strip().lower()
    found = owner_actions.list_tenants(owner).filter(slug__contains=text)
    counts = {"member_count": Count("members"), "is_own": Count("members", filter=Q(members__user=visit.user))}
    page = visit.paginate(found.annotate(**counts))
    spent = usage_queries.spent_by_tenant([row.id for row in page])
    for row in page:
        row.money = _describe_spend(row, spent[row.id])
    context = {
        "every_tenant": page,
        "tenant_form": visit.submitted_as(TenantForm) or TenantForm(),
        "reset_form": visit.submitted_as(PasswordResetForm) or PasswordResetForm(),
    }
    return _page(visit, "installation/tenants.html", "tenants", "Tenants", context)


def tenant_detail(visit: Visit, id: int) -> Page:
    owner = owner_actions.require_owner(visit.user)
    row = owner_actions.get_tenant(owner, id)
    context = {
        "row": row,
        "money": _describe_spend(row, usage_queries.spent_this_month(id)),
        "members": visit.paginate(members.list_members(owner.as_admin_of(row))),
        "ceiling_form": visit.submitted_as(CeilingForm) or CeilingForm(row),
        "invitation_form": visit.submitted_as(InvitationForm) or InvitationForm(initial={"role": "admin"}),
        "delete_form": visit.submitted_as(DeleteTenantForm) or DeleteTenantForm(),
    }
    return _page(visit, "installation/tenant.html", "tenants", row.slug, context)


def create_tenant(visit: Visit, posted: QueryDict) -> Redirect:
    with submitting(TenantForm(posted), visit.url("tenants")) as typed:
        tenant = owner_actions.create_tenant(visit.user, typed["slug"])
    return Redirect(reverse("members", args=[tenant.slug]), f"Created {tenant.slug}. Invite its members here.")


def set_ceiling(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    owner, back = owner_actions.require_owner(visit.user), visit.url("tenant", id)
    with tenant_locked(owner_actions.get_tenant(owner, id).id):
        form = CeilingForm(owner_actions.get_tenant(owner, id), posted)
        with submitting(form, back) as changes:
            if changes:
                budget_actions.set_ceiling(owner, id, parse(_Ceiling, changes).budget_ceiling_usd)
    return Redirect(back, "Saved. The ceiling applies from now on." if changes else "You changed nothing.")


def invite(visit: Visit, posted: QueryDict, id: int) -> Redisplay:
    owner, back = owner_actions.require_owner(visit.user), visit.url("tenant", id)
    admin = owner.as_admin_of(owner_actions.get_tenant(owner, id))
    with submitting(InvitationForm(posted), back) as typed:
        invitation, token = invitations.invite(admin, typed["email"], typed["role"])
    return Redisplay(back, result=invitation_secret(invitation, token))


def suspend_tenant(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    tenant = owner_actions.suspend(owner_actions.require_owner(visit.user), id)
    return Redirect(visit.url("tenant", id), f"Suspended {tenant.slug}.")


def resume_tenant(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    try:
        tenant = owner_actions.resume(owner_actions.require_owner(visit.user), id)
    except Conflict as error:
        return Redirect(visit.url("tenant", id), error.message, failed=True)
    return Redirect(visit.url("tenant", id), f"Resumed {tenant.slug}.")


def delete_tenant(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    owner = owner_actions.require_owner(visit.user)
    slug = owner_actions.get_tenant(owner, id).slug
    with submitting(DeleteTenantForm(posted), visit.url("tenant", id)) as typed:
        if typed["slug"] != slug:
            raise Invalid.field("slug", f"That is not this tenant's name, which is {slug}.")
        deletion.delete_tenant(owner, id)
    return Redirect(reverse("home") if id == visit.tenant.id else visit.url("tenants"), f"Deleted {slug}.")


def issue_reset(visit: Visit, posted: QueryDict) -> Redisplay:
    """A password reset link for a user of any tenant."""
    with submitting(PasswordResetForm(posted), visit.url("tenants")) as typed:
        user, token = passwords.issue_reset_as_owner(visit.user, typed["email"])
    return Redisplay(visit.url("tenants"), result=reset_secret(user.email, token))


def owner_list(visit: Visit) -> Page:
    owner = owner_actions.require_owner(visit.user)
    rows = [(user, owner_actions.list_grants(owner, user)) for user in owner_actions.list_owners(owner)]
    return _page(visit, "installation/owners.html", "owners", "Owners", {"rows": rows})


def remove_owner(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    owner = owner_actions.require_owner(visit.user)
    user = owner_actions.get_owner(owner, id)
    try:
        outcome = owner_actions.remove_owner(owner, user, KeepGrantsForm(posted).kept)
    except (Conflict, Invalid) as error:
        return refusal_notice(visit.url("owners"), error)
    notice = outcome_notice(f"{user.email} is no longer an owner.", outcome)
    return Redirect(visit.url("settings" if user == visit.user else "owners"), notice)


def key_list(visit: Visit) -> Page:
    keys = api_keys.list_installation_keys(owner_actions.require_owner(visit.user))
    context, title = key_list_context(visit, keys, _KEY_ROLES, "owner-key-revoke"), "The installation's keys"
    return _page(visit, "installation/keys.html", "owner-keys", title, context, "settings/key_list.html")


def create_key(visit: Visit, posted: QueryDict) -> Redisplay:
    create = partial(api_keys.create_installation_key, owner_actions.require_owner(visit.user))
    return create_and_show(KeyForm(_KEY_ROLES, posted), visit.url("owner-keys"), create)


def revoke_key(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    key = api_keys.revoke_installation_key(owner_actions.require_owner(visit.user), id)
    return Redirect(visit.url("owner-keys"), f"Revoked {key.name}.")


def shared_worker_list(visit: Visit) -> Page:
    owner_actions.require_owner(visit.user)
    context = {
        "statuses": presence.shared_workers(),
        "offline": presence.offline_shared_workers(),
        "tools": presence.shared_tools(),
    }
    fragment = "installation/shared_worker_list.html"
    return _page(visit, "installation/shared_workers.html", "shared-workers", "Shared workers", context, fragment)


def forget_worker(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    worker = presence.forget_shared_worker(owner_actions.require_owner(visit.user), id)
    return Redirect(visit.url("shared-workers"), f"Forgot {worker.worker_id}.")


def forget_tool(visit: Visit, posted: QueryDict, name: str) -> Redirect:
    try:
        presence.forget_shared_tool(owner_actions.require_owner(visit.user), name)
    except Conflict as in_use:
        return Redirect(visit.url("shared-workers"), in_use.message, failed=True)
    return Redirect(visit.url("shared-workers"), f"Forgot {name}.")


def audit_log(visit: Visit) -> Page:
    page = visit.paginate(audit.list_installation_entries(owner_actions.require_owner(visit.user)))
    context = {"entries": page, "rows": [(row, describe_entry(row)) for row in page]}
    return _page(visit, "installation/audit.html", "owner-audit", "The installation's audit log", context)


def _page(visit: Visit, template: str, subtab: str, title: str, context: Mapping[str, Any], *fragments: str) -> Page:
    """A page under the Installation tab. `subtab` is the route name of the entry to highlight in its second row."""
    return settings_page(visit, template, "tenants", title, {"subtab": subtab, **context}, *fragments)


def _describe_spend(tenant: Tenant, spent: int) -> str:
    caps = {"budget": tenant.monthly_budget, "ceiling": tenant.budget_ceiling}
    limits = [f"{name} {format_dollars(cap)}" for name, cap in caps.items() if cap is not None]
    return " · ".join([f"{format_dollars(spent)} this month", *limits])
