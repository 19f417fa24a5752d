"""Ready-made checks for the calls of a run that a person denied or edited."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from pydantic import Field, ValidationError

from handrail.wire import ToolCall
from handrail_server.runs.evals.comparison import PROSE
from handrail_server.runs.evals.recordings import Step
from handrail_server.runs.evals.suites.checking import includes
from handrail_server.runs.evals.suites.schema import MAX_CHECKS, Check
from handrail_server.tenants.base.schemas import ResponseSchema

_FREE_TEXT_WORDS = 4
"""A text with at least this many words is likely to be worded differently the next time."""


class SuggestedCheck(ResponseSchema):
    check: Check
    reason: str
    recommended: Annotated[bool, Field(description="False for a stricter alternative to another suggestion.")]


def suggest_checks(steps: Sequence[Step]) -> list[SuggestedCheck]:
    found: list[SuggestedCheck] = []
    for step in steps:
        for call in (call for call in step.reply.calls if call.id in step.corrections):
            reason = f"A person {step.corrections[call.id].kind} this call at step {step.number}."
            for keys, recommended in _checks_for(steps, step, call):
                try:
                    check = Check(tool=call.name, **keys)
                except ValidationError:  # Its arguments are too long for a check.
                    continue
                if all(check != each.check for each in found):
                    found.append(SuggestedCheck(check=check, reason=reason, recommended=recommended))
            if len(found) >= MAX_CHECKS:
                return found[:MAX_CHECKS]
    return found


def _checks_for(steps: Sequence[Step], step: Step, call: ToolCall) -> Iterator[tuple[dict[str, Any], bool]]:
    made, edit = _without_prose(call, call.arguments), step.corrections[call.id].arguments
    if edit is None:
        yield from ((check, True) for check in _forbid(steps, step, call.name, made))
        # Otherwise a draft that makes the same call with another note or mail body would pass.
        if facts := {name: value for name, value in made.items() if not _is_free_text(value)}:
            yield from ((check, True) for check in _forbid(steps, step, call.name, facts))
        if made:
            yield from ((check, False) for check in _forbid(steps, step, call.name, {}))
        return
    edit = _without_prose(call, edit)
    changed = [name for name in made | edit if not includes(made.get(name), edit.get(name))]
    changed += [name for name in made if name not in changed and not includes(edit.get(name), made[name])]
    if right := {name: edit[name] for name in changed if name in edit}:
        # The histories of later steps show the edit, so only this step tests whether the draft finds it by itself.
        yield {"kind": "must_call", "arguments": right, "step": step.number}, True
    if wrong := {name: made[name] for name in changed if name in made}:
        yield from ((check, True) for check in _forbid(steps, step, call.name, wrong))


def _forbid(steps: Sequence[Step], step: Step, tool: str, arguments: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Forbids the call in the whole run, or else at this step. A call that the run was allowed to make is spared."""
    accepted_at = {
        each.number
        for each in steps
        for call in each.reply.calls
        if call.name == tool and (final := _as_accepted(each, call)) is not None and includes(final, arguments)
    }
    if step.number not in accepted_at:
        yield {"kind": "must_not_call", "arguments": arguments or None, "step": step.number if accepted_at else None}


def _as_accepted(step: Step, call: ToolCall) -> dict[str, Any] | None:
    """The call's arguments after any edit, or None if a person denied it."""
    return correction.arguments if (correction := step.corrections.get(call.id)) else call.arguments


def _without_prose(call: ToolCall, arguments: dict[str, Any]) -> dict[str, Any]:
    """A model never words those arguments the same way twice."""
    prose = PROSE.get(call.name, ())
    return {name: value for name, value in arguments.items() if name not in prose}


def _is_free_text(value: Any) -> bool:
    return isinstance(value, str) and len(value.split(maxsplit=_FREE_TEXT_WORDS)) >= _FREE_TEXT_WORDS
