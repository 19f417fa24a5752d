"""For the installation's owner: its tenants, and a reset link for anyone in them."""

from django.db.models import Count, Q
from django.urls import reverse

from handrail_server.dashboard.views import numbers
from handrail_server.dashboard.views.drafts import Draft, Form, refused
from handrail_server.dashboard.views.page import Again, Done, Page
from handrail_server.dashboard.views.settings.frame import ROLES, link_secret, paged, reset_secret, settings_page
from handrail_server.dashboard.views.visit import Visit
from handrail_server.runs import erasing, spending
from handrail_server.tenants import invitations, members, owning, passwords
from handrail_server.tenants.models import Tenant
from handrail_server.tenants.money import Usd, dollars, usd_or_none
from handrail_server.tenants.refusals import Conflict, Invalid
from handrail_server.tenants.strict import Strict, parse


class _Ceiling(Strict):
    budget_ceiling_usd: Usd | None


def tenants(visit: Visit) -> Page:
    found = owning.list_tenants(owning.owner_of(visit.user)).filter(
        slug__contains=visit.query.get("q", "").strip().lower()
    )
    counts = {"member_count": Count("members"), "is_own": Count("members", filter=Q(members__user=visit.user))}
    page = paged(visit, found.annotate(**counts))
    spent = spending.spent_by_tenant([row.id for row in page])
    for row in page:
        row.money = _money(row, spent[row.id])
    context = {"every_tenant": page, "reset_draft": visit.draft.of("reset"), "part": "tenants"}
    return settings_page(visit, "tenants", "Tenants", context)


def tenant(visit: Visit, id: int) -> Page:
    owner = owning.owner_of(visit.user)
    row = owning.get_tenant(owner, id)
    stored = Draft("ceiling", {"budget_ceiling_usd": usd_or_none(row.budget_ceiling) or ""})
    context = {
        "tab": "tenants",
        "part": "tenants",
        "row": row,
        "money": _money(row, spending.spent_this_month(id)),
        "members": paged(visit, members.list_members(owner.inside(row))),
        "role_options": [(role, role.capitalize()) for role in reversed(ROLES)],
        "ceiling_draft": visit.draft if visit.draft.form == "ceiling" else stored,
        "invite_draft": visit.draft.of("invite"),
        "delete_draft": visit.draft.of("delete"),
    }
    return settings_page(visit, "tenant", row.slug, context)


def create(visit: Visit, form: Form) -> Done | Again:
    try:
        tenant = owning.create_tenant(visit.user, form["slug"])
    except Invalid as refusal:
        return Again(visit.url("tenants"), refused("tenant", form, refusal, {"slug": "slug"}))
    return Done(reverse("members", args=[tenant.slug]), f"Created {tenant.slug}. Invite its members here.")


def set_ceiling(visit: Visit, form: Form, id: int) -> Done | Again:
    owner, key = owning.owner_of(visit.user), "budget_ceiling_usd"
    try:
        spending.set_ceiling(owner, id, parse(_Ceiling, {key: numbers.usd(key, form[key])}).budget_ceiling_usd)
    except Invalid as refusal:
        return Again(visit.url("tenant", id), refused("ceiling", form, refusal, {key: key}))
    return Done(visit.url("tenant", id), "Saved. It holds at once.")


def invite(visit: Visit, form: Form, id: int) -> Again:
    owner = owning.owner_of(visit.user)
    try:
        invitation, token = invitations.invite(owner.inside(owning.get_tenant(owner, id)), form["email"], form["role"])
    except Invalid as refusal:
        return Again(visit.url("tenant", id), refused("invite", form, refusal, {"email": "email", "role": "role"}))
    secret = link_secret(f"Send this invitation to {invitation.email}", "It works once.", reverse("join", args=[token]))
    return Again(visit.url("tenant", id), Draft("secret", result=secret))


def suspend(visit: Visit, form: Form, id: int) -> Done:
    return Done(visit.url("tenant", id), f"Suspended {owning.suspend(owning.owner_of(visit.user), id).slug}.")


def resume(visit: Visit, form: Form, id: int) -> Done:
    try:
        return Done(visit.url("tenant", id), f"Resumed {owning.resume(owning.owner_of(visit.user), id).slug}.")
    except Conflict as refusal:
        return Done(visit.url("tenant", id), refusal.message, failed=True)


def delete(visit: Visit, form: Form, id: int) -> Done | Again:
    owner = owning.owner_of(visit.user)
    try:
        if form["slug"].strip() != (slug := owning.get_tenant(owner, id).slug):
            raise Invalid.field("slug", f"must be {slug}")
        erasing.delete_tenant(owner, id)
    except (Invalid, Conflict) as refusal:
        return Again(visit.url("tenant", id), refused("delete", form, refusal, {"slug": "slug"}))
    return Done(reverse("home") if id == visit.tenant.id else visit.url("tenants"), f"Deleted {slug}.")


def issue_reset(visit: Visit, form: Form) -> Again:
    try:
        user, token = passwords.issue_reset_as_owner(visit.user, form["email"])
    except Invalid as refusal:
        return Again(visit.url("tenants"), refused("reset", form, refusal, {"email": "email"}))
    return Again(visit.url("tenants"), Draft("secret", result=reset_secret(user.email, token)))


def _money(tenant: Tenant, spent: int) -> str:
    caps = {"budget": tenant.monthly_budget, "ceiling": tenant.budget_ceiling}
    return " · ".join(
        [f"{dollars(spent)} this month", *(f"{name} {dollars(cap)}" for name, cap in caps.items() if cap is not None)]
    )
