"""The built-in tool `skill`, and the list of skills in the system prompt."""

from typing import Any

from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.state import Call
from handrail_server.runs.engine.tools.base import NON_EMPTY_TEXT, BuiltinTool, parameters
from handrail_server.tenants.base.errors import RequestError

_INDEX_CHARS = 500_000
_MIN_DESCRIPTION_CHARS = 1024
"""With very many skills, long descriptions are cut, but never below the length that the skill format recommends."""


def index_for(ctx: DecisionContext) -> str:
    """The part of the system prompt that lists the agent's skills."""
    available = _available(ctx)
    max_chars = max(_INDEX_CHARS // len(available), _MIN_DESCRIPTION_CHARS)
    lines = "\n".join(
        f"- {name}: {description if len(description) <= max_chars else description[: max_chars - 1] + '…'}"
        for name, description in available.items()
    )
    return f"You have these skills. When one fits the task, read it with the `skill` tool before you begin.\n{lines}"


def _available(ctx: DecisionContext) -> dict[str, str]:
    wanted = set(ctx.definition.skills)
    return {
        name: description for name, description in ctx.world.config.skills.items() if "*" in wanted or name in wanted
    }


def _read(ctx: DecisionContext, call: Call, arguments: dict[str, Any]) -> None:
    if not ctx.allow_lookup(call):
        return None
    if (name := arguments["name"]) not in (available := _available(ctx)):
        return ctx.give_error(call, f"you have no skill '{name[:100]}'.{ctx.suggestion(name, lambda: available)}")
    try:
        return ctx.give_result(call, ctx.world.skill_text(name, arguments.get("file")))
    except RequestError as error:
        return ctx.give_error(call, error.message)


SKILL = BuiltinTool(
    name="skill",
    description=(
        "Read one of your skills: instructions for a kind of task. Use it before you begin such a task, and again "
        "with `file` for a file that the instructions point to. Don't read a skill that the task doesn't need, "
        "or one whose text you can still see. It only reads: a script in a skill is not run."
    ),
    parameters=parameters(
        {"name": {**NON_EMPTY_TEXT, "maxLength": 100, "description": "As in your list of skills."}},
        {"file": {"type": "string", "maxLength": 255, "description": "A path in the skill. Leave it out at first."}},
    ),
    call=_read,
    applies=lambda ctx: bool(_available(ctx)),
)
