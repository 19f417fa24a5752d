"""The Hooks tab of Settings. A hook is a URL that another system calls to start a run."""

from django.conf import settings
from django.http import QueryDict

from handrail_server.dashboard.pages.base.forms.form import submitting
from handrail_server.dashboard.pages.base.responses import Page, Redirect
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.settings.presenters import settings_page
from handrail_server.dashboard.pages.triggers.forms import SIGNERS, HookForm
from handrail_server.integrations.triggers import hooks
from handrail_server.integrations.triggers.models import HookDelivery
from handrail_server.tenants.roles import Permission


def hook_list(visit: Visit) -> Page:
    page = visit.paginate(hooks.list_hooks(visit.actor).select_related("agent"))
    for row in page:
        row.signer = SIGNERS.get(row.signature_type)
    return settings_page(visit, "triggers/hooks.html", "hooks", "Hooks", {"hooks": page}, "triggers/hook_list.html")


def editor(visit: Visit, id: int | None = None) -> Page:
    """A hook's page also opens in a suspended tenant, so that its admins can replace an address that has leaked."""
    visit.actor.require(Permission.ADMINISTER if id is None else Permission.INSPECT)
    hook = None if id is None else hooks.get_hook(visit.actor, id)
    context = {
        "form": visit.submitted_as(HookForm) or HookForm(visit, hook),
        "hook": hook,
        "address": hook and settings.OWN_URL + hooks.path_of(hook),
        "remembered_days": HookDelivery.KEPT_FOR.days,
        "cancel_url": visit.url("hooks"),
    }
    return Page("triggers/hook.html", hook.name if hook else "Add a hook", "settings", context)


def save(visit: Visit, posted: QueryDict, id: int | None = None) -> Redirect:
    visit.actor.require(Permission.ADMINISTER)
    hook = None if id is None else hooks.get_hook(visit.actor, id)
    with submitting(HookForm(visit, hook, posted), visit.here()) as changes:
        saved = hooks.save_hook(visit.actor, id, changes)
    if id is None:
        return Redirect(visit.url("hook", saved.id), "Added. Enter its address in the system that will call it.")
    return Redirect(visit.url("hooks"), f"Saved {saved.name}.")


def rotate(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    hooks.rotate_token(visit.actor, id)
    return Redirect(visit.url("hook", id), "The hook has a new address. The old one no longer works.")


def delete(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    return Redirect(visit.url("hooks"), f"Deleted {hooks.delete_hook(visit.actor, id).name}.")
