"""Handles a reply without tool calls. The run ends with it, waits for its children, or takes another step."""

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
"""What a child is told when its parent has not answered its question."""

_MAX_REJECTIONS = 2
_encode_exactly = msgspec.json.Encoder(decimal_format="number").encode


def end_turn(ctx: DecisionContext, text: str) -> None:
    # The model has ignored the questions that it has read. Unread ones stay open.
    decline_questions(ctx, except_runs={report.run_id for report in ctx.state.reports})
    if ctx.run.children and ctx.definition.children.at_turn_end == "wait":
        ctx.record(TurnEnded())
    elif ctx.state.has_unread_input:
        return  # The run takes another step, in which the model reads that input.
    elif ctx.run.origin.parent_id is not None and ctx.definition.as_child.completion == "finish":
        run_end.go_idle(ctx, text)
    else:
        try:
            run_end.complete(ctx, validated_output(ctx, text))
        except InvalidOutput as error:
            if reject_output(ctx, error):
                ctx.add_message(f"{error} Reply again, with that JSON alone.", sender="handrail")


def keeps_waiting_for_children(ctx: DecisionContext) -> bool:
    """For a run whose model has ended its turn. It wakes for any new message or report.

    A run that has only one step left keeps that step until all of its children are done.
    """
    if ctx.run.children and ctx.run.step - ctx.run.first_step + 1 >= ctx.definition.max_steps:
        decline_questions(ctx)
        return True
    return not ctx.state.has_unread_input


def decline_questions(ctx: DecisionContext, except_runs: Collection[int] = ()) -> None:
    """Tells the children that have an open question that no answer will come."""
    for child_id, child in ctx.run.children.items():
        if child.question is not None and child.run_id not in except_runs:
            ctx.record(SubagentAnswered(child_id, child.run_id))
            ctx.effects.append(SendInput(child_id, ParentAnswered(child.run_id, NO_ANSWER)))


class InvalidOutput(Exception):
    """A result doesn't fit the agent's output schema."""


def validated_output(ctx: DecisionContext, result: Any) -> str:
    """The result as the text of the run's output. Raises `InvalidOutput`."""
    if (checker := ctx.definition.output_checker) is None:
        return result if isinstance(result, str) else to_json(result)
    exact = result
    if isinstance(result, str):
        text = result.strip().removeprefix("```json").removeprefix("```").removesuffix("```")
        try:
            result = read_json(text)
            exact = read_json(text, exact=True) if may_have_long_numbers(text) else result
        except ValueError as error:
            raise InvalidOutput(
                f"The result must be JSON that fits the output schema, and is not JSON: {error}."
            ) from None
    if errors := checker.faults(result, ctx.schema_allowance):
        raise InvalidOutput(f"The result must be JSON that fits the output schema: {errors}.")
    return _encode_exactly(exact).decode()


def reject_output(ctx: DecisionContext, error: InvalidOutput) -> bool:
    """Returns whether the model may try again. If it may not, this fails the run."""
    if may_retry := ctx.run.rejections < _MAX_REJECTIONS:
        ctx.record(OutputRejected(str(error)))
    else:
        run_end.fail(ctx, f"{error} (after {_MAX_REJECTIONS + 1} attempts)", "invalid_output")
    return may_retry
