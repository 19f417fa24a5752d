"""The tenants of the installation, for its owner."""

from django.urls import reverse

from dashboard.views.drafts import Form, refused
from dashboard.views.page import Again, Done, Page
from dashboard.views.settings.frame import paged, settings_page
from dashboard.views.visit import Visit
from tenants import owning
from tenants.refusals import Invalid


def tenants(visit: Visit) -> Page:
    return settings_page(visit, "tenants", "Tenants", {"every_tenant": paged(visit, owning.list_tenants(visit.user))})


def create(visit: Visit, form: Form) -> Done | Again:
    try:
        tenant = owning.create_tenant(visit.user, form["slug"])
    except Invalid as refusal:
        return Again(visit.url("tenants"), refused("tenant", form, refusal, {"slug": "slug"}))
    return Done(reverse("members", args=[tenant.slug]), f"Created {tenant.slug}. Invite its members here.")
