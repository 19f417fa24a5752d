"""The Hooks tab of Settings. A hook is a URL that another system calls to start a run."""

from django.conf import settings

from handrail_server.dashboard.pages.base.forms import editors
from handrail_server.dashboard.pages.base.forms.drafts import Form
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.settings.presenters import settings_page
from handrail_server.integrations.triggers import hooks
from handrail_server.integrations.triggers.models import Hook
from handrail_server.tenants.roles import Permission

_SIGNATURES = {"none": "None: the address is the secret", "github": "GitHub", "stripe": "Stripe", "slack": "Slack"}


def hook_list(visit: Visit) -> Page:
    context = {"hooks": visit.paginate(hooks.list_hooks(visit.actor).select_related("agent"))}
    return settings_page(visit, "triggers/hooks.html", "hooks", "Hooks", context, "triggers/hook_list.html")


def editor(visit: Visit, id: int | None = None) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    hook = None if id is None else hooks.get_hook(visit.actor, id)
    context = {
        "draft": editors.current_draft(visit, _form_values(hook) if hook else {"enabled": "on"}),
        "hook": hook,
        "address": hook and settings.OWN_URL + hooks.path_of(hook),
        "agents": editors.agent_options(visit, hook.agent_id if hook else None),
        "signatures": _SIGNATURES.items(),
        "cancel_url": visit.url("hooks"),
    }
    return Page("triggers/hook.html", hook.name if hook else "Add a hook", "settings", context)


def save(visit: Visit, form: Form, id: int | None = None) -> Redirect | Redisplay:
    def store() -> Redirect:
        data = {key: form[key].strip() for key in ("name", "message_path", "conversation_key_path", "signature_type")}
        data |= {"signing_secret": form["signing_secret"]} if form["signing_secret"].strip() else {}
        typed = {"agent_id": number_or_zero(form["agent_id"]), "enabled": form["enabled"] != "off"}
        hook = hooks.save_hook(visit.actor, id, {**data, **typed})
        if id is None:
            return Redirect(visit.url("hook", hook.id), "Added. Enter its address in the system that will call it.")
        return Redirect(visit.url("hooks"), f"Saved {hook.name}.")

    visit.actor.require(Permission.ADMINISTER)
    stored = None if id is None else _form_values(hooks.get_hook(visit.actor, id))
    return editors.submit(visit, form, stored, "signing_secret", store)


def rotate(visit: Visit, form: Form, id: int) -> Redirect:
    hooks.rotate_token(visit.actor, id)
    return Redirect(visit.url("hook", id), "The hook has a new address. The old one no longer works.")


def delete(visit: Visit, form: Form, id: int) -> Redirect:
    return Redirect(visit.url("hooks"), f"Deleted {hooks.delete_hook(visit.actor, id).name}.")


def _form_values(hook: Hook) -> dict[str, str]:
    return editors.as_form_values(hooks.as_written(hook).model_dump(exclude={"signing_secret"}))
