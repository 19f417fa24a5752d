"""Judges a run's checks on what a draft replied at each recorded step.

Each step is replayed separately, with the recorded history. So the draft *calls* a tool if its reply to any step has
that call, and its *output* is its reply to the last step. A check passes only on evidence: a missing or partial reply
leaves it unjudged, unless another reply settles it.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from django.conf import settings

from handrail.text import read_json
from handrail.wire import ToolCall, ToolMessage
from handrail_server.agents.schema_checks.checker import CheckTimeout, CpuAllowance, SchemaChecker
from handrail_server.runs.evals import judge
from handrail_server.runs.evals.comparison import Reply
from handrail_server.runs.evals.recordings import Step, clip
from handrail_server.runs.evals.suites.schema import Check, CheckOutcome, CheckResult, describe_arguments

RUBRIC_ROLE = "rubric"
"""The role of the call that asks the judge about a rubric. That call's `step` is the index of the check."""

_QUOTED_CHARS = 300
_RUBRIC = (
    "`output` is an agent's answer, and `earlier` is what led to it. Does the output meet this rubric?\n\n{rubric}\n\n"
    'Answer {{"reason": "one sentence", "passed": true or false}}.'
)


class Answer(NamedTuple):
    """How one model call ended: with a reply, or else with an error."""

    model: str
    reply: Reply | None
    error: str | None


class _Finding(NamedTuple):
    result: CheckOutcome
    detail: str
    step: int | None = None
    judge: str | None = None


def unjudged(checks: Sequence[Check], why: str) -> list[CheckResult]:
    return [_result(check, _Finding("unjudged", why)) for check in checks]


def includes(value: Any, wanted: Any) -> bool:
    """Whether the value is the wanted one, except that an object may have more keys. 2.0 is 2, and `true` is not 1."""
    if isinstance(wanted, dict):
        return isinstance(value, dict) and all(includes(value.get(key), item) for key, item in wanted.items())
    if isinstance(wanted, list):
        return isinstance(value, list) and len(value) == len(wanted) and all(map(includes, value, wanted))
    return bool(value == wanted) and isinstance(value, bool) == isinstance(wanted, bool)


class Checker:
    def __init__(self, checks: Sequence[Check], steps: Sequence[Step], answers: Mapping[tuple[str, int], Answer]):
        """`answers` are by role and step."""
        self._checks, self._steps, self._answers = checks, steps, answers

    def questions(self) -> Iterator[tuple[int, str]]:
        """The rubrics that the judge has yet to be asked about, each with the index of its check."""
        for index, check in enumerate(self._checks):
            is_due = check.kind == "rubric" and (RUBRIC_ROLE, index) not in self._answers
            if is_due and isinstance(output := self._output(), str):
                task = _RUBRIC.format(rubric=check.text)
                yield index, judge.question(task, {"earlier": self._earlier()}, output=output)

    def results(self) -> list[CheckResult]:
        return [_result(check, self._judge(index, check)) for index, check in enumerate(self._checks)]

    def _judge(self, index: int, check: Check) -> _Finding:
        if check.kind in ("must_call", "must_not_call"):
            return self._judge_calls(check)
        if not isinstance(output := self._output(), str):
            return output
        if check.kind == "rubric":
            finding = self._judge_rubric(index)
        elif check.kind == "output_fits":
            finding = _judge_schema(check.json_schema or {}, output)
        elif _folded(check.text or "") in _folded(output):
            finding = _Finding("passed", "The output contains it.")
        else:
            finding = _Finding("failed", f"The output is: {clip(output, _QUOTED_CHARS)}")
        return finding._replace(step=self._steps[-1].number)

    def _judge_calls(self, check: Check) -> _Finding:
        if_made: CheckOutcome = "passed" if check.kind == "must_call" else "failed"
        if_not_made: CheckOutcome = "failed" if check.kind == "must_call" else "passed"
        if not (numbers := [step.number for step in self._steps if check.step in (None, step.number)]):
            return _Finding("unjudged", f"The recording has no step {check.step}.")
        unknown = other_call = None
        for number in numbers:
            _, reply, error = self._answers["draft", number]
            if reply is None:
                unknown = unknown or _Finding("unjudged", f"Step {number} got no reply. {error}", number)
                continue
            for call in (call for call in reply.calls if call.name == check.tool):
                # A call with unreadable arguments is an attempt to use the tool, but not one that could work.
                if call.id in reply.faults and (check.arguments or check.kind == "must_call"):
                    unreadable = f"At step {number} the arguments of {call.name} can't be read."
                    unknown = unknown or _Finding("unjudged", unreadable, number)
                elif includes(call.arguments, check.arguments or {}):
                    return _Finding(if_made, _calls(number, call), number)
                else:
                    other_call = other_call or _Finding(if_not_made, _calls(number, call), number)
            if reply.is_cut:
                unknown = unknown or _Finding("unjudged", f"The reply at step {number} was cut off.", number)
        where = f"step {check.step}" if check.step else "any step"
        return unknown or other_call or _Finding(if_not_made, f"It doesn't call {check.tool} at {where}.", check.step)

    def _output(self) -> str | _Finding:
        """The draft's answer. If it gave no whole answer, the finding for every check of the output."""
        last = self._steps[-1]
        _, reply, error = self._answers["draft", last.number]
        if reply is None:
            return _Finding("unjudged", f"Step {last.number} got no reply. {error}", last.number)
        if reply.calls and last.reply.calls:
            why = "The recording ends before its answer, and the draft gives none there either."
            return _Finding("unjudged", why, last.number)
        if reply.calls:
            return _Finding("failed", f"It gives no answer. {_calls(last.number, reply.calls[0])}", last.number)
        if reply.is_cut or (last.before and last.before.run and last.before.run.partial_answer):
            return _Finding("unjudged", "The answer reached `max_tokens`, so only a part of it is known.", last.number)
        return reply.text

    def _judge_rubric(self, index: int) -> _Finding:
        if (answer := self._answers.get((RUBRIC_ROLE, index))) is None:
            return _Finding("unjudged", "The eval has no judge.")
        if (verdict := judge.read_answer(answer.reply.text if answer.reply else "", "passed")) is None:
            return _Finding("unjudged", f"The judge gave no verdict. {answer.error or 'Its reply was not one.'}")
        return _Finding("passed" if verdict[0] else "failed", verdict[1], judge=answer.model)

    def _earlier(self) -> str:
        """The run's messages and tool results, which are the same for the recording and the draft."""
        return "\n\n".join(
            f"{f'Result of {message.name}' if isinstance(message, ToolMessage) else 'User'}: {message.content}"
            for step in self._steps
            for message in step.inputs
        )


def _judge_schema(schema: dict[str, Any], output: str) -> _Finding:
    try:
        value = read_json(output.strip().removeprefix("```json").removeprefix("```").removesuffix("```"))
    except ValueError:
        return _Finding("failed", f"The output is not JSON: {clip(output, _QUOTED_CHARS)}")
    try:
        faults = SchemaChecker(schema).faults_or_raise(value, allowance := CpuAllowance(settings.LIMITS))
    except CheckTimeout:
        return _Finding("unjudged", f"Checking against the schema takes too long ({allowance.limit}).")
    except ValueError as error:
        return _Finding("unjudged", f"The schema can't be used: {error}")
    return _Finding("failed", clip(faults, _QUOTED_CHARS)) if faults else _Finding("passed", "The output fits.")


def _calls(step: int, call: ToolCall) -> str:
    values = f" with {describe_arguments(call.arguments)}" if call.arguments else ""
    return f"At step {step} it calls {call.name}{values}."


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _result(check: Check, finding: _Finding) -> CheckResult:
    return CheckResult(kind=check.kind, description=check.description, **finding._asdict())
