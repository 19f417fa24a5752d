"""The shape of an agent file, and its JSON Schema."""

from functools import cache
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field

from handrail_server.agents.definition import SYNONYMS
from handrail_server.agents.files.subagents import Subagent
from handrail_server.agents.serializers import WrittenAgent
from handrail_server.policies.schema import WrittenPolicy
from handrail_server.tenants.base.schemas import Name, StrictSchema
from handrail_server.tenants.vault.schema import WrittenModel

LISTS = ("models", "skills", "agents", "subagents")


class Encoded(StrictSchema):
    """A file that is not UTF-8 text."""

    base64: str


class WrittenSkill(StrictSchema):
    name: Name | None = None
    """For the reader. It must be the one in SKILL.md."""
    files: dict[str, str | Encoded]


class SkillPath(StrictSchema):
    """A folder, a zip or a SKILL.md, from the agent file's own folder. The command reads it, and REST never does."""

    path: str


class WorkersPart(StrictSchema):
    """Lets workers' keys change the agent, as if one had created it."""

    policy: dict[str, Any] | None = None
    """What a worker last sent. It can only tighten."""


class FiledAgent(WrittenAgent):
    """A setting that is left out goes back to its default. A `policy` that is left out stays as it is."""

    worker: WorkersPart | None = None


class AgentFile(BaseModel):
    """What `handrail apply` reads, and `handrail export` writes."""

    model_config = ConfigDict(extra="forbid", json_schema_extra={"patternProperties": {"^(x-|\\$schema$)": {}}})

    policy: Annotated[WrittenPolicy | None, Field(description="The tenant's.")] = None
    models: list[WrittenModel] | None = None
    skills: list[WrittenSkill | SkillPath] | None = None
    agents: list[FiledAgent] | None = None
    subagents: Annotated[list[Subagent] | None, Field(description="As subagents-pydantic-ai has them.")] = None


@cache
def json_schema() -> dict[str, Any]:
    schema = AgentFile.model_json_schema()
    keys = schema["$defs"]["FiledAgent"]["properties"]
    keys |= {
        synonym: {"type": "string", "description": f"Another name for {key}."} for synonym, key in SYNONYMS.items()
    }
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def types_at(path: tuple[str | int, ...]) -> set[str]:
    """The JSON types that the schema names for a place in a file. `any` is among them if it leaves the type open."""
    schemas = [json_schema()]
    for part in path:
        schemas = [inner for schema in schemas for inner in _alternatives(_inside(schema, part))]
    return {schema.get("type", "any") for schema in schemas} - {"null"}


def _inside(schema: dict[str, Any], part: str | int) -> Any:
    if isinstance(part, int):
        return schema.get("items")
    patterned = next(iter(schema.get("patternProperties", {}).values()), None)
    return schema.get("properties", {}).get(part) or schema.get("additionalProperties") or patterned


def _alternatives(schema: Any) -> list[dict[str, Any]]:
    if not isinstance(schema, dict):
        return []
    if "$ref" in schema:
        return _alternatives(json_schema()["$defs"][schema["$ref"].rpartition("/")[2]])
    return [each for one in schema["anyOf"] for each in _alternatives(one)] if "anyOf" in schema else [schema]
