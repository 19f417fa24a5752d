"""The Origins tab: the sites whose pages may use the tenant's tokens."""

from django.http import QueryDict

from handrail_server.dashboard.pages.base.forms.form import submitting, tenant_locked
from handrail_server.dashboard.pages.base.responses import Page, Redirect
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.settings.forms import OriginsForm
from handrail_server.dashboard.pages.settings.presenters import settings_page
from handrail_server.tenants.keys import origins
from handrail_server.tenants.roles import Permission


def editor(visit: Visit) -> Page:
    visit.actor.require(Permission.INSPECT)
    context = {"form": visit.submitted_as(OriginsForm) or OriginsForm(visit)}
    return settings_page(visit, "settings/origins.html", "origins", "Origins", context)


def save(visit: Visit, posted: QueryDict) -> Redirect:
    visit.actor.require(Permission.ADMINISTER)
    with tenant_locked(visit.tenant.id), submitting(OriginsForm(visit, posted), visit.here()) as changes:
        origins.update_origins(visit.actor, changes)
    return Redirect(visit.here(), "Saved.")
