"""For the installation's owner: its tenants, and a reset link for anyone in them.

JOINED: For the installation's owner: its owners, its own keys, its shared workers, and its audit log.
"""

from django.db.models import Count, Q
from django.urls import reverse

from handrail_server.dashboard.pages.audit.presenters import describe_entry
from handrail_server.dashboard.pages.base.forms import parsing
from handrail_server.dashboard.pages.base.forms.drafts import Draft, Form, draft_with_errors
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.settings.presenters import (
    ROLES,
    kept_grants,
    link_secret,
    outcome_notice,
    paged,
    reset_secret,
    settings_page,
)
from handrail_server.dashboard.pages.settings.views.api_keys import create_once, key_page
from handrail_server.runs.actions import budgets as budget_actions
from handrail_server.runs.actions import deletion
from handrail_server.runs.queries import usage as usage_queries
from handrail_server.tenants import audit, owner_actions
from handrail_server.tenants.accounts import invitations, members, passwords
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.base.money import Usd, format_dollars, usd_or_none
from handrail_server.tenants.base.schemas import StrictSchema, parse
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.models import Tenant
from handrail_server.workers import presence


class _Ceiling(StrictSchema):
    budget_ceiling_usd: Usd | None


def tenant_list(visit: Visit) -> Page:
    found = owner_actions.list_tenants(owner_actions.require_owner(visit.user)).filter(
        slug__contains=visit.query.get("q", "").strip().lower()
    )
    counts = {"member_count": Count("members"), "is_own": Count("members", filter=Q(members__user=visit.user))}
    page = paged(visit, found.annotate(**counts))
    spent = usage_queries.spent_by_tenant([row.id for row in page])
    for row in page:
        row.money = _money(row, spent[row.id])
    context = {"every_tenant": page, "reset_draft": visit.draft.of("reset"), "part": "tenants"}
    return settings_page(visit, "tenants", "Tenants", context)


def tenant_detail(visit: Visit, id: int) -> Page:
    owner = owner_actions.require_owner(visit.user)
    row = owner_actions.get_tenant(owner, id)
    stored = Draft("ceiling", {"budget_ceiling_usd": usd_or_none(row.budget_ceiling) or ""})
    context = {
        "tab": "tenants",
        "part": "tenants",
        "row": row,
        "money": _money(row, usage_queries.spent_this_month(id)),
        "members": paged(visit, members.list_members(owner.as_admin_of(row))),
        "role_options": [(role, role.capitalize()) for role in reversed(ROLES)],
        "ceiling_draft": visit.draft if visit.draft.form == "ceiling" else stored,
        "invite_draft": visit.draft.of("invite"),
        "delete_draft": visit.draft.of("delete"),
    }
    return settings_page(visit, "tenant", row.slug, context)


def create_tenant(visit: Visit, form: Form) -> Redirect | Redisplay:
    try:
        tenant = owner_actions.create_tenant(visit.user, form["slug"])
    except Invalid as refusal:
        return Redisplay(visit.url("tenants"), draft_with_errors("tenant", form, refusal, {"slug": "slug"}))
    return Redirect(reverse("members", args=[tenant.slug]), f"Created {tenant.slug}. Invite its members here.")


def set_ceiling(visit: Visit, form: Form, id: int) -> Redirect | Redisplay:
    owner, key = owner_actions.require_owner(visit.user), "budget_ceiling_usd"
    try:
        budget_actions.set_ceiling(owner, id, parse(_Ceiling, {key: parsing.usd(key, form[key])}).budget_ceiling_usd)
    except Invalid as refusal:
        return Redisplay(visit.url("tenant", id), draft_with_errors("ceiling", form, refusal, {key: key}))
    return Redirect(visit.url("tenant", id), "Saved. It holds at once.")


def invite(visit: Visit, form: Form, id: int) -> Redisplay:
    owner = owner_actions.require_owner(visit.user)
    try:
        invitation, token = invitations.invite(
            owner.as_admin_of(owner_actions.get_tenant(owner, id)), form["email"], form["role"]
        )
    except Invalid as refusal:
        return Redisplay(
            visit.url("tenant", id), draft_with_errors("invite", form, refusal, {"email": "email", "role": "role"})
        )
    secret = link_secret(f"Send this invitation to {invitation.email}", "It works once.", reverse("join", args=[token]))
    return Redisplay(visit.url("tenant", id), Draft("secret", result=secret))


def suspend_tenant(visit: Visit, form: Form, id: int) -> Redirect:
    return Redirect(
        visit.url("tenant", id), f"Suspended {owner_actions.suspend(owner_actions.require_owner(visit.user), id).slug}."
    )


def resume_tenant(visit: Visit, form: Form, id: int) -> Redirect:
    try:
        return Redirect(
            visit.url("tenant", id),
            f"Resumed {owner_actions.resume(owner_actions.require_owner(visit.user), id).slug}.",
        )
    except Conflict as refusal:
        return Redirect(visit.url("tenant", id), refusal.message, failed=True)


def delete_tenant(visit: Visit, form: Form, id: int) -> Redirect | Redisplay:
    owner = owner_actions.require_owner(visit.user)
    try:
        if form["slug"].strip() != (slug := owner_actions.get_tenant(owner, id).slug):
            raise Invalid.field("slug", f"must be {slug}")
        deletion.delete_tenant(owner, id)
    except (Invalid, Conflict) as refusal:
        return Redisplay(visit.url("tenant", id), draft_with_errors("delete", form, refusal, {"slug": "slug"}))
    return Redirect(reverse("home") if id == visit.tenant.id else visit.url("tenants"), f"Deleted {slug}.")


def issue_reset(visit: Visit, form: Form) -> Redisplay:
    try:
        user, token = passwords.issue_reset_as_owner(visit.user, form["email"])
    except Invalid as refusal:
        return Redisplay(visit.url("tenants"), draft_with_errors("reset", form, refusal, {"email": "email"}))
    return Redisplay(visit.url("tenants"), Draft("secret", result=reset_secret(user.email, token)))


def _money(tenant: Tenant, spent: int) -> str:
    caps = {"budget": tenant.monthly_budget, "ceiling": tenant.budget_ceiling}
    return " · ".join(
        [
            f"{format_dollars(spent)} this month",
            *(f"{name} {format_dollars(cap)}" for name, cap in caps.items() if cap is not None),
        ]
    )


_KEY_ROLES = {"owner": "Owner: manages every tenant", "worker": "Shared worker: serves every tenant"}
_UNDER_TENANTS = {"tab": "tenants"}


def owner_list(visit: Visit) -> Page:
    owner = owner_actions.require_owner(visit.user)
    rows = [(user, owner_actions.list_grants(owner, user)) for user in owner_actions.list_owners(owner)]
    return settings_page(visit, "owners", "Owners", {**_UNDER_TENANTS, "part": "owners", "rows": rows})


def remove_owner(visit: Visit, form: Form, id: int) -> Redirect:
    owner = owner_actions.require_owner(visit.user)
    user = owner_actions.get_owner(owner, id)
    try:
        outcome = owner_actions.remove_owner(owner, user, kept_grants(form))
    except (Conflict, Invalid) as refusal:
        return Redirect(visit.url("owners"), refusal.message, failed=True)
    notice = outcome_notice(f"{user.email} is no longer an owner.", outcome)
    return Redirect(visit.url("settings" if user == visit.user else "owners"), notice)


def key_list(visit: Visit) -> Page:
    listed = api_keys.list_installation_keys(owner_actions.require_owner(visit.user))
    context = {**_UNDER_TENANTS, "part": "owner-keys", "revoke_at": "owner-key-revoke"}
    return key_page(visit, "owner_keys", "The installation's keys", listed, _KEY_ROLES, context)


def create_key(visit: Visit, form: Form) -> Redisplay:
    owner = owner_actions.require_owner(visit.user)
    return create_once(
        visit, form, "owner-keys", lambda name, role: api_keys.create_installation_key(owner, name, role)
    )


def revoke_key(visit: Visit, form: Form, id: int) -> Redirect:
    return Redirect(
        visit.url("owner-keys"),
        f"Revoked {api_keys.revoke_installation_key(owner_actions.require_owner(visit.user), id).name}.",
    )


def shared_worker_list(visit: Visit) -> Page:
    owner_actions.require_owner(visit.user)
    context = {
        **_UNDER_TENANTS,
        "part": "shared-workers",
        "pulses": presence.shared_workers(),
        "tools": presence.shared_tools(),
    }
    return settings_page(visit, "shared_workers", "Shared workers", context, "settings/shared_list.html")


def forget_tool(visit: Visit, form: Form, name: str) -> Redirect:
    try:
        presence.forget_shared_tool(owner_actions.require_owner(visit.user), name)
    except Conflict as in_use:
        return Redirect(visit.url("shared-workers"), in_use.message, failed=True)
    return Redirect(visit.url("shared-workers"), f"Forgot {name}.")


def audit_log(visit: Visit) -> Page:
    page = paged(visit, audit.list_installation_entries(owner_actions.require_owner(visit.user)))
    context = {
        **_UNDER_TENANTS,
        "part": "owner-audit",
        "entries": page,
        "rows": [(row, describe_entry(row)) for row in page],
    }
    return settings_page(visit, "owner_audit", "The installation's audit log", context)
