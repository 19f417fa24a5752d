"""For the installation's owner: its tenants, and a reset link for anyone in them."""

from django.urls import reverse

from dashboard.views.drafts import Draft, Form, refused
from dashboard.views.page import Again, Done, Page
from dashboard.views.settings.frame import paged, reset_secret, settings_page
from dashboard.views.visit import Visit
from tenants import owning, passwords
from tenants.refusals import Invalid


def tenants(visit: Visit) -> Page:
    context = {"every_tenant": paged(visit, owning.list_tenants(visit.user)), "reset_draft": visit.draft.of("reset")}
    return settings_page(visit, "tenants", "Tenants", context)


def create(visit: Visit, form: Form) -> Done | Again:
    try:
        tenant = owning.create_tenant(visit.user, form["slug"])
    except Invalid as refusal:
        return Again(visit.url("tenants"), refused("tenant", form, refusal, {"slug": "slug"}))
    return Done(reverse("members", args=[tenant.slug]), f"Created {tenant.slug}. Invite its members here.")


def issue_reset(visit: Visit, form: Form) -> Again:
    try:
        user, token = passwords.issue_reset_as_owner(visit.user, form["email"])
    except Invalid as refusal:
        return Again(visit.url("tenants"), refused("reset", form, refusal, {"email": "email"}))
    return Again(visit.url("tenants"), Draft("secret", result=reset_secret(user.email, token)))
