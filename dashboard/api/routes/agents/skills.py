"""Routes for skills, and for installing the starter set."""

import io
from typing import Annotated

from django.http import HttpResponse
from ninja import Query, Router, Status
from pydantic import Field

from handrail_server.agents import actions, models, starter_set
from handrail_server.agents.skills import actions as skill_actions
from handrail_server.agents.skills import sources as skill_sources
from handrail_server.agents.skills.folder import SkillFolder
from handrail_server.agents.skills.text import MAIN_FILE, starts_with_front_matter
from handrail_server.dashboard.api.conventions.authentication import Request
from handrail_server.dashboard.api.conventions.etags import checks_preconditions, if_unchanged
from handrail_server.dashboard.api.conventions.idempotency import idempotency_key_of, idempotent
from handrail_server.dashboard.api.conventions.paging import OptionalPaging, Page, paginate
from handrail_server.dashboard.api.conventions.parsing import json_body
from handrail_server.dashboard.api.conventions.responses import LIVE, Data, Deleted
from handrail_server.dashboard.uploads import uploaded_skill
from handrail_server.tenants.base import idempotency
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import ResponseSchema, StrictSchema, TimestampedSchema, parse
from handrail_server.tenants.roles import Permission

router = Router(tags=["skills"])


class Texts(StrictSchema):
    files: Annotated[
        dict[str, str], Field(description="The text of each file, by path. Of several files, one must be SKILL.md.")
    ]


class Skill(TimestampedSchema):
    name: str
    description: str
    file_count: int
    size: Annotated[int, Field(description="In bytes.")]
    digest: str
    saved_by: str


class File(ResponseSchema):
    path: str
    size: int
    is_text: Annotated[bool, Field(description="Whether a model can read the file.")]


class WholeSkill(Skill):
    files: list[File]
    agents: Annotated[list[str], Field(description="The agents that use the skill."), LIVE]


class SavedSkill(WholeSkill):
    outcome: skill_actions.Outcome


class Installed(ResponseSchema):
    created: list[str]
    kept: Annotated[list[str], Field(description="Names that were already taken, and were left unchanged.")]


_BYTES = {"type": "string", "format": "binary"}
_UPLOADS = {
    "application/json": {"schema": Texts.model_json_schema()},
    "application/zip": {"schema": _BYTES},
    "text/markdown": {"schema": {"type": "string"}},
    "multipart/form-data": {"schema": {"type": "object", "properties": {"file": _BYTES}}},
}


@router.get("/skills", response=Page[Skill])
def list_skills(request: Request, paging: Query[OptionalPaging]) -> Page[Skill]:
    request.auth.require(Permission.READ)
    rows, meta = paginate(skill_actions.list_skills(request.auth.tenant), paging)
    return Page(data=[Skill.model_validate(row) for row in rows], meta=meta)


@router.post(
    "/skills",
    response={200: Data[SavedSkill], 201: Data[SavedSkill]},
    openapi_extra={"requestBody": {"required": True, "content": _UPLOADS}},
)
@checks_preconditions
def save_skill(request: Request) -> Status[Data[SavedSkill]]:
    """Creates the skill that SKILL.md names, or replaces all of its files.

    Send JSON, a zip, the text of SKILL.md, or a multipart form. The form has either a zip, or one part for each file
    with the file's path as the part's name. A lone file may have any name. `If-Match` takes the `ETag` of the skill
    to be replaced.
    """
    request.auth.require(Permission.ADMINISTER)
    folder = _read_folder(request)

    def read() -> WholeSkill | None:
        skill = skill_actions.list_skills(request.auth.tenant).filter(name=folder.name).first()
        return _serialize_whole(request, skill) if skill else None

    def save() -> str:
        with if_unchanged(request, read):
            skill, outcome = skill_actions.save_skill(request.auth, folder)
        return SavedSkill(**dict(_serialize_whole(request, skill)), outcome=outcome).model_dump_json()

    # The body need not be JSON, so a repeated request is recognised by the digest of its files.
    key = idempotency_key_of(request, folder.digest)
    saved = SavedSkill.model_validate_json(idempotency.run_once(request.auth, key, save) if key else save())
    return Status(201 if saved.outcome == "created" else 200, Data(data=saved))


@router.get("/skills/{int:id}", response=Data[WholeSkill])
def get_skill(request: Request, id: int) -> Data[WholeSkill]:
    request.auth.require(Permission.READ)
    return Data(data=_serialize_whole(request, skill_actions.get_skill(request.auth.tenant, id)))


@router.delete("/skills/{int:id}", response=Deleted)
def delete_skill(request: Request, id: int) -> Deleted:
    """Agents that name the skill keep working without it."""
    skill_actions.delete_skill(request.auth, id)
    return Deleted()


@router.get(
    "/skills/{int:id}/files/{path:path}",
    openapi_extra={"responses": {200: {"content": {"application/octet-stream": {"schema": _BYTES}}}}},
)
def get_skill_file(request: Request, id: int, path: str) -> HttpResponse:
    """The file's bytes, exactly as they were uploaded."""
    request.auth.require(Permission.READ)
    file = skill_actions.get_file(skill_actions.get_skill(request.auth.tenant, id), path)
    return HttpResponse(bytes(file.content), content_type="application/octet-stream")


@router.post("/starter-set", response=Data[Installed])
@idempotent
def install_starter_set(request: Request) -> Data[Installed]:
    """Adds the agents `assistant` and `subagent` and the skill `research`. A name that is already taken is skipped."""
    request.auth.require(Permission.ADMINISTER)
    return Data(data=Installed.model_validate(starter_set.install(request.auth)))


def _read_folder(request: Request) -> SkillFolder:
    if request.content_type == "multipart/form-data":
        folder = uploaded_skill(request)
        if stray := next(iter(request.POST), None):
            raise Invalid.field("files", f"the part {stray[:100]!r} is not a file. With curl, put @ before its path.")
        return folder
    if request.content_type == "application/zip" or skill_sources.is_zip("", request.body):
        return skill_sources.from_zip(io.BytesIO(request.body))
    if not request.body:
        raise Invalid.field("body", "is missing. Send a JSON object with `files`, a zip, or a multipart form.")
    if request.content_type == "text/markdown" or starts_with_front_matter(request.body):
        return skill_sources.from_files([(MAIN_FILE, request.body)])
    texts = parse(Texts, json_body(request)).files
    return skill_sources.from_files((path, text.encode()) for path, text in texts.items())


def _serialize_whole(request: Request, skill: models.Skill) -> WholeSkill:
    return WholeSkill(
        **dict(Skill.model_validate(skill)),
        files=[File.model_validate(file) for file in skill_actions.list_files(skill)],
        agents=[agent.name for agent in skill_actions.agents_using(skill, actions.list_agents(request.auth.tenant))],
    )
