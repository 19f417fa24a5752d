"""A tenant's skills, and the starter set."""

from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponseBase

from handrail_server.agents import actions, starter_set
from handrail_server.agents.models import SkillFile
from handrail_server.agents.skills import actions as skill_actions
from handrail_server.agents.skills.folder import SkillFolder
from handrail_server.agents.skills.text import MAIN_FILE, decode_text
from handrail_server.dashboard.pages.base.forms.drafts import Form, draft_with_errors
from handrail_server.dashboard.pages.base.responses import Page, Redirect, Redisplay
from handrail_server.dashboard.pages.base.tenant_view import TenantView
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components import markdown
from handrail_server.dashboard.skill_uploads import uploaded_skill
from handrail_server.tenants.base.errors import Conflict, RequestError
from handrail_server.tenants.roles import Permission
from handrail_server.tenants.vault import vault_models

_PER_PAGE = 50
_CHARS_PER_PAGE = 50_000


class UploadView(TenantView):
    """A form has only text, so `post` also gets the means to read the files, once it has checked the role."""

    def __call__(self, request: HttpRequest, slug: str, **arguments: object) -> HttpResponseBase:
        return super().__call__(request, slug, read_upload=lambda: uploaded_skill(request), **arguments)


def skill_list(visit: Visit) -> Page:
    page = Paginator(skill_actions.list_skills(visit.tenant), _PER_PAGE).get_page(visit.number("page") or 1)
    agents = list(actions.list_agents(visit.tenant))
    rows = [(skill, len(skill_actions.agents_using(skill, agents))) for skill in page]
    return Page("skills/page.html", "Skills", "agents", {"pages": page, "rows": rows}, ("skills/list.html",))


def skill_detail(visit: Visit, id: int) -> Page:
    skill = skill_actions.get_skill(visit.tenant, id)
    file = skill_actions.get_file(skill, visit.query.get("file") or MAIN_FILE)
    context = {
        "skill": skill,
        "files": skill_actions.list_files(skill),
        "file": file,
        "agents": skill_actions.agents_using(skill, actions.list_agents(visit.tenant)),
    }
    return Page("skills/skill.html", skill.name, "agents", context | (_shown(visit, file) if file.is_text else {}))


def upload_form(visit: Visit) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    limits = settings.LIMITS
    context = {
        "most_bytes": min(limits.skill_bytes, limits.body_bytes),
        "most_files": limits.skill_files,
        "most_parts": settings.DATA_UPLOAD_MAX_NUMBER_FILES,
    }
    return Page("skills/new.html", "Add a skill", "agents", context)


def upload(visit: Visit, form: Form, read_upload: Callable[[], SkillFolder]) -> Redirect | Redisplay:
    visit.actor.require(Permission.ADMINISTER)
    try:
        skill, outcome = skill_actions.save_skill(visit.actor, read_upload())
    except RequestError as refusal:
        return Redisplay(visit.url("skill-new"), draft_with_errors("skill", {}, refusal, {}))
    did = {"created": "Added", "replaced": "Replaced", "unchanged": "Nothing is new in"}[outcome]
    return Redirect(visit.url("skill", skill.id), f"{did} {skill.name}.")


def delete(visit: Visit, form: Form, id: int) -> Redirect:
    return Redirect(visit.url("skills"), f"Deleted {skill_actions.delete_skill(visit.actor, id).name}.")


def install_starter_set(visit: Visit, form: Form) -> Redirect:
    try:
        installed = starter_set.install(visit.actor)
    except Conflict as no_room:
        return Redirect(visit.url("skills"), no_room.message, failed=True)
    has_model = vault_models.list_models(visit.tenant).filter(is_default=True).exists()
    advice = "" if has_model else " The agents need a default model in the vault."
    return Redirect(visit.url("agents"), installed.summary + advice)


def _shown(visit: Visit, file: SkillFile) -> dict[str, Any]:
    text = decode_text(file.path, bytes(file.content))
    can_render = file.path.lower().endswith(".md") and len(text) <= _CHARS_PER_PAGE
    if can_render and not visit.query.get("source"):
        return {"can_render": True, "html": markdown.render(skill_actions.readable_text(file))}
    pages = Paginator(range(len(text)), _CHARS_PER_PAGE).get_page(visit.number("page") or 1)
    return {"can_render": can_render, "pages": pages, "source": text[pages.start_index() - 1 : pages.end_index()]}
