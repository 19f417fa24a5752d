"""Works out a case's outcome from its recording and the replies that it got."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Literal, NamedTuple

import msgspec

from handrail.wire import UserMessage
from handrail_server.policies.evaluation import STRICTNESS
from handrail_server.runs.evals import judge
from handrail_server.runs.evals.comparison import Comparer, Reply
from handrail_server.runs.evals.drafts import Draft
from handrail_server.runs.evals.models import EvalCall
from handrail_server.runs.evals.recordings import Step
from handrail_server.runs.evals.schema import (
    CaseReport,
    CorrectionResult,
    EvalFigures,
    JudgeVerdict,
    Outcome,
    StepDifference,
    StoppedCall,
    Variant,
)
from handrail_server.runs.evals.suites.checking import RUBRIC_ROLE, Answer, Checker
from handrail_server.runs.evals.suites.schema import Check


class Question(NamedTuple):
    """Something to ask the judge. A case has one call for each role and step."""

    role: str
    step: int
    text: str


class CaseResult(NamedTuple):
    outcome: Outcome
    control_outcome: Outcome | None
    error: str | None
    report: CaseReport | None


def judge_role(variant: Variant) -> str:
    return f"{variant}_judge"


def reply_of(call: EvalCall | None) -> Reply | None:
    return msgspec.convert(call.reply, Reply) if call and call.reply is not None else None


def error_of(call: EvalCall) -> str | None:
    return call.failure["error"] if call.state == EvalCall.State.ABANDONED else None


def verdict_of(call: EvalCall | None) -> JudgeVerdict | None:
    if call and (reply := reply_of(call)) and (answer := judge.read_answer(reply.text, "changed")):
        return JudgeVerdict(model=call.model, changed=answer[0], reason=answer[1])
    return None


def step_error(step: Step, call: EvalCall | None, question: EvalCall | None) -> str | None:
    """Why the step can't be called the same, if it shows no difference. `question` is the judge's call about it."""
    if call and (error := error_of(call)):
        return error
    if (reply := reply_of(call)) and _is_unfinished(step, reply):
        return "The reply was cut off at `max_tokens`, so what the model would have done is not known."
    if question and not verdict_of(question):
        return f"The judge gave no verdict. {error_of(question) or 'Its reply was not one.'}"
    return None


def _is_unfinished(step: Step, reply: Reply) -> bool:
    return reply.is_cut and not step.reply.is_cut


class CaseReview:
    """For a case whose calls have all ended. Ask the judge its `questions` first, and then take the `result`."""

    def __init__(
        self,
        steps: Sequence[Step],
        calls: Iterable[EvalCall],
        drafts: dict[Variant, Draft],
        ignore: list[str],
        checks: Sequence[Check] = (),
    ) -> None:
        self.steps = steps
        self.calls = {(call.role, call.step): call for call in calls}
        self.answered: dict[Variant, list[tuple[Step, Reply]]] = {
            variant: [(step, reply) for step in steps if (reply := reply_of(self.calls.get((variant, step.number))))]
            for variant in drafts
        }
        """For each variant, the steps that it has replied to."""
        self._drafts, self._comparer = drafts, Comparer(ignore)
        answers = {
            key: Answer(call.model, reply_of(call), error_of(call)) for key, call in self.calls.items() if checks
        }
        self._checker = Checker(checks, steps, answers)

    def questions(self) -> list[Question]:
        """What the judge has not been asked yet: rubrics, and the steps that differ only in their wording."""
        messages, latest = {}, ""
        for step in self.steps:
            latest = next((each.content for each in reversed(step.inputs) if isinstance(each, UserMessage)), latest)
            messages[step.number] = latest
        return [Question(RUBRIC_ROLE, index, text) for index, text in self._checker.questions()] + [
            Question(
                judge_role(variant),
                step.number,
                judge.wording_question(messages[step.number], step.reply.wording, reply.wording),
            )
            for variant, answered in self.answered.items()
            for step, reply in answered
            if (judge_role(variant), step.number) not in self.calls
            and reply.wording != step.reply.wording
            and not (_is_unfinished(step, reply) or self._difference(variant, step, reply))
        ]

    def result(self) -> CaseResult:
        answered, draft = self.answered["draft"], self._drafts["draft"]
        pairs = [(step.reply, reply) for step, reply in answered if not self._is_inconclusive(step, reply)]
        named = {call.name: step.before for step, reply in answered for call in (*step.reply.calls, *reply.calls)}
        tools = {name for name, state in named.items() if state and draft.has_side_effect(state, name)}
        report = CaseReport(
            steps=len(self.steps),
            differences=self._differences("draft"),
            side_effects=self._comparer.side_effect_changes(pairs, tools),
            corrections=list(self._corrections()),
            stopped_calls=[call for step, reply in answered for call in self._stopped_calls(step, reply)],
            checks=self._checker.results(),
            recorded=_figures(step.reply for step, _ in answered),
            draft=_figures(reply for _, reply in answered),
        )
        error, control_outcome = self._error("draft"), None
        if "control" in self._drafts:
            report.control_differences = self._differences("control")
            report.control = _figures(reply for _, reply in self.answered["control"])
            control_outcome = _outcome(report.control_differences, self._error("control"))
        return CaseResult(_outcome(report.differences, error), control_outcome, error, report)

    def _differences(self, variant: Variant) -> list[StepDifference]:
        found = (self._difference(variant, step, reply) for step, reply in self.answered[variant])
        return [difference for difference in found if difference]

    def _difference(self, variant: Variant, step: Step, reply: Reply) -> StepDifference | None:
        assert step.before
        if self._is_inconclusive(step, reply):
            return None
        if kind := self._comparer.difference(step.reply, reply):
            return StepDifference(step=step.number, kind=kind)
        # A piece of an answer that was cut off can't fit a schema by itself.
        is_partial = reply.is_cut or step.reply.is_cut or (step.before.run and step.before.run.partial_answer)
        is_last = step is self.steps[-1] and not (reply.calls or is_partial or step.was_rejected)
        if is_last and self._drafts[variant].breaks_output_schema(step.before, reply.text):
            return StepDifference(step=step.number, kind="invalid_output")
        if (verdict := verdict_of(self.calls.get((judge_role(variant), step.number)))) and verdict.changed:
            return StepDifference(step=step.number, kind="wording", verdict=verdict)
        return None

    def _is_inconclusive(self, step: Step, reply: Reply) -> bool:
        """Whether the reply was cut off before it had made any whole call that the recording lacks."""
        if not _is_unfinished(step, reply):
            return False
        return Counter(self._comparer.signatures(reply)[:-1]) <= Counter(self._comparer.signatures(step.reply))

    def _error(self, variant: Variant) -> str | None:
        """The first thing that went wrong."""
        for step in self.steps:
            question = self.calls.get((judge_role(variant), step.number))
            if error := step_error(step, self.calls[variant, step.number], question):
                return f"Step {step.number}: {error}"
        return None

    def _corrections(self) -> Iterator[CorrectionResult]:
        for step, reply in self.answered["draft"]:
            for call in step.reply.calls:
                if (correction := step.corrections.get(call.id)) and not self._is_inconclusive(step, reply):
                    result = self._comparer.after_correction(step.reply, call, correction.arguments, reply)
                    yield CorrectionResult(step=step.number, tool=call.name, correction=correction.kind, result=result)

    def _stopped_calls(self, step: Step, reply: Reply) -> Iterator[StoppedCall]:
        """A recorded call counts too, because a draft isn't offered a tool that its policy always denies."""
        assert step.before
        recorded, made = self._comparer.signatures(step.reply), self._comparer.signatures(reply)
        earlier = {
            signature: step.verdicts.get(call.id, "allow")
            for signature, call in zip(recorded, step.reply.calls, strict=True)
        }
        for source, signatures in ((reply, made), (step.reply, recorded)):
            reasons = self._drafts["draft"].verdicts(step.before, source.calls) if source.calls else []
            for position, (signature, reason) in enumerate(zip(signatures, reasons, strict=True)):
                if source is not reply and signature in made:
                    continue
                made_by: Literal["draft", "recording", "both"]
                made_by = "recording" if source is not reply else "both" if signature in earlier else "draft"
                was = earlier.get(signature, "allow")
                if reason.verdict != "allow" and STRICTNESS[reason.verdict] > STRICTNESS[was]:
                    yield StoppedCall(
                        step=step.number,
                        tool=signature.tool,
                        made_by=made_by,
                        position=position,
                        verdict=reason.verdict,
                        rule=reason.text,
                    )


def _outcome(differences: Sequence[StepDifference], error: str | None) -> Outcome:
    """A difference is a fact even if another step has failed."""
    return "changed" if differences else "error" if error else "same"


def _figures(replies: Iterable[Reply]) -> EvalFigures:
    return reduce(EvalFigures.plus, (reply.figures for reply in replies), EvalFigures())
