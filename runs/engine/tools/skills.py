"""`skill`, and the index of skills in the prompt."""

from typing import Any

from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.state import Call
from handrail_server.runs.engine.tools.base import SOME_TEXT, BuiltinTool, parameters
from handrail_server.tenants.base.errors import RequestError

_INDEX_CHARS = 500_000
_LEAST_DESCRIPTION_CHARS = 1024
"""With very many skills, long descriptions are cut, but never below the length that the skill format recommends."""


def index_for(t: DecisionContext) -> str:
    available = _available(t)
    most = max(_INDEX_CHARS // len(available), _LEAST_DESCRIPTION_CHARS)
    lines = "\n".join(
        f"- {name}: {about if len(about) <= most else about[: most - 1] + '…'}" for name, about in available.items()
    )
    return f"You have these skills. When one fits the task, read it with the `skill` tool before you begin.\n{lines}"


def _available(t: DecisionContext) -> dict[str, str]:
    wanted = set(t.definition.skills)
    return {name: about for name, about in t.world.config.skills.items() if "*" in wanted or name in wanted}


def _read(t: DecisionContext, call: Call, arguments: dict[str, Any]) -> None:
    if not t.admit_lookup(call):
        return None
    if (name := arguments["name"]) not in (available := _available(t)):
        return t.give_error(call, f"you have no skill '{name[:100]}'.{t.suggestion(name, lambda: available)}")
    try:
        return t.give_result(call, t.world.skill_text(name, arguments.get("file")))
    except RequestError as refusal:
        return t.give_error(call, refusal.message)


SKILL = BuiltinTool(
    name="skill",
    description=(
        "Read one of your skills: instructions for a kind of task. Use it before you begin such a task, and again "
        "with `file` for a file that the instructions point to. Don't read a skill that the task doesn't need, "
        "or one whose text you can still see. It only reads: a script in a skill is not run."
    ),
    parameters=parameters(
        {"name": {**SOME_TEXT, "maxLength": 100, "description": "As in your list of skills."}},
        {"file": {"type": "string", "maxLength": 255, "description": "A path in the skill. Leave it out at first."}},
    ),
    call=_read,
    applies=lambda t: bool(_available(t)),
)
