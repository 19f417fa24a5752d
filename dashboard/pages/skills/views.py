"""The list of skills, one skill with its files, uploading a skill, and installing the starter set."""

from collections.abc import Callable
from typing import Any

from django.conf import settings
from django.http import HttpRequest, HttpResponseBase, QueryDict

from handrail_server.agents import actions, starter_set
from handrail_server.agents.models import SkillFile
from handrail_server.agents.skills import actions as skill_actions
from handrail_server.agents.skills.folder import SkillFolder
from handrail_server.agents.skills.text import MAIN_FILE, decode_text
from handrail_server.dashboard.pages.base.forms.form import submitting
from handrail_server.dashboard.pages.base.responses import Page, Redirect
from handrail_server.dashboard.pages.base.tenant_view import TenantView
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components import markdown
from handrail_server.dashboard.pages.skills.forms import SkillUploadForm
from handrail_server.dashboard.uploads import uploaded_skill
from handrail_server.tenants.base.errors import Conflict
from handrail_server.tenants.roles import Permission

_CHARS_PER_PAGE = 50_000


class UploadView(TenantView):
    """Also passes `post` a function that reads the uploaded files. The view checks the role before it calls that."""

    def __call__(self, request: HttpRequest, slug: str, **arguments: object) -> HttpResponseBase:
        return super().__call__(request, slug, read_upload=lambda: uploaded_skill(request), **arguments)


def skill_list(visit: Visit) -> Page:
    page = visit.paginate(skill_actions.list_skills(visit.tenant))
    agents = list(actions.list_agents(visit.tenant))
    rows = [(skill, len(skill_actions.agents_using(skill, agents))) for skill in page]
    context = {"pages": page, "rows": rows, "starter_parts": starter_set.missing_parts(visit.tenant)}
    return Page("skills/page.html", "Skills", "agents", context, ("skills/list.html",))


def skill_detail(visit: Visit, id: int) -> Page:
    skill = skill_actions.get_skill(visit.tenant, id)
    file = skill_actions.get_file(skill, visit.query.get("file") or MAIN_FILE)
    context = {
        "skill": skill,
        "files": skill_actions.list_files(skill),
        "file": file,
        "agents": skill_actions.agents_using(skill, actions.list_agents(visit.tenant)),
    }
    return Page(
        "skills/skill.html", skill.name, "agents", context | (_file_context(visit, file) if file.is_text else {})
    )


def upload_form(visit: Visit) -> Page:
    visit.actor.require(Permission.ADMINISTER)
    limits = settings.LIMITS
    context = {
        "form": visit.submitted_as(SkillUploadForm) or SkillUploadForm(),
        "max_bytes": min(limits.skill_bytes, limits.body_bytes),
        "max_files": limits.skill_files,
        "max_parts": settings.DATA_UPLOAD_MAX_NUMBER_FILES,
    }
    return Page("skills/new.html", "Add a skill", "agents", context)


def upload(visit: Visit, posted: QueryDict, read_upload: Callable[[], SkillFolder]) -> Redirect:
    visit.actor.require(Permission.ADMINISTER)
    with submitting(SkillUploadForm(posted), visit.url("skill-new")):
        skill, outcome = skill_actions.save_skill(visit.actor, read_upload())
    verb = {"created": "Added", "replaced": "Replaced", "unchanged": "Nothing has changed in"}[outcome]
    return Redirect(visit.url("skill", skill.id), f"{verb} {skill.name}.")


def delete(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    return Redirect(visit.url("skills"), f"Deleted {skill_actions.delete_skill(visit.actor, id).name}.")


def install_starter_set(visit: Visit, posted: QueryDict) -> Redirect:
    try:
        installed = starter_set.install(visit.actor)
    except Conflict as error:
        return Redirect(visit.url("skills"), error.message, failed=True)
    has_model = visit.default_model is not None
    advice = "" if has_model else " The agents need a default model in the vault."
    return Redirect(visit.url("agents"), installed.summary + advice)


def _file_context(visit: Visit, file: SkillFile) -> dict[str, Any]:
    """Markdown is rendered, unless it is long or its source was asked for. Other text is shown a page at a time."""
    text = decode_text(file.path, bytes(file.content))
    can_render = file.path.lower().endswith(".md") and len(text) <= _CHARS_PER_PAGE
    if can_render and not visit.query.get("source"):
        return {"can_render": True, "html": markdown.render(skill_actions.readable_text(file))}
    pages = visit.paginate(range(len(text)), size=_CHARS_PER_PAGE)
    return {"can_render": can_render, "pages": pages, "source": text[pages.start_index() - 1 : pages.end_index()]}
