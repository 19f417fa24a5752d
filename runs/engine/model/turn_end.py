"""What follows a reply without calls: the run's end, a wait for its children, or another step."""

from collections.abc import Collection
from typing import Any

import msgspec

from handrail.text import may_have_long_numbers, read_json
from handrail.wire import to_json
from handrail_server.runs.engine.core import run_end
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import SendInput
from handrail_server.runs.engine.core.events import OutputRejected, SubagentAnswered, TurnEnded
from handrail_server.runs.engine.core.inputs import ParentAnswered

NO_ANSWER = "no answer; use your judgement"

_MAX_REJECTIONS = 2
_encode_exactly = msgspec.json.Encoder(decimal_format="number").encode


def end_turn(t: DecisionContext, text: str) -> None:
    decline_questions(t, but={report.run_id for report in t.state.reports})
    if t.run.children and t.definition.children.at_turn_end == "wait":
        t.record(TurnEnded())
    elif t.state.has_unread_input:
        return
    elif t.run.origin.parent_id is not None and t.definition.as_child.completion == "finish":
        run_end.go_idle(t, text)
    else:
        try:
            run_end.complete(t, checked_output(t, text))
        except WrongOutput as fault:
            if reject(t, fault):
                t.receive(f"{fault} Reply again, with that JSON alone.", sender="handrail")


def stays_at_rest(t: DecisionContext) -> bool:
    """A run that waits for its children wakes for whatever comes in, but saves its last step until all are done."""
    if t.run.children and t.run.step - t.run.first_step + 1 >= t.definition.max_steps:
        decline_questions(t)
        return True
    return not t.state.has_unread_input


def decline_questions(t: DecisionContext, but: Collection[int] = ()) -> None:
    for child_id, child in t.run.children.items():
        if child.question is not None and child.run_id not in but:
            t.record(SubagentAnswered(child_id, child.run_id))
            t.effects.append(SendInput(child_id, ParentAnswered(child.run_id, NO_ANSWER)))


class WrongOutput(Exception):
    pass


def checked_output(t: DecisionContext, result: Any) -> str:
    if (checker := t.definition.output_checker) is None:
        return result if isinstance(result, str) else to_json(result)
    exact = result
    if isinstance(result, str):
        text = result.strip().removeprefix("```json").removeprefix("```").removesuffix("```")
        try:
            result = read_json(text)
            exact = read_json(text, exact=True) if may_have_long_numbers(text) else result
        except ValueError as error:
            raise WrongOutput(
                f"The result must be JSON that fits the output schema, and is not JSON: {error}."
            ) from None
    if faults := checker.faults(result, t.schema_allowance):
        raise WrongOutput(f"The result must be JSON that fits the output schema: {faults}.")
    return _encode_exactly(exact).decode()


def reject(t: DecisionContext, fault: WrongOutput) -> bool:
    """Whether the model may try again. If not, the run has failed."""
    if may_retry := t.run.rejections < _MAX_REJECTIONS:
        t.record(OutputRejected(str(fault)))
    else:
        run_end.fail(t, f"{fault} (after {_MAX_REJECTIONS + 1} attempts)", "invalid_output")
    return may_retry
