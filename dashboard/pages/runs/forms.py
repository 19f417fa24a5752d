"""The forms that send something to a run, or fork it."""

from typing import Any, ClassVar, Self

from django.core.exceptions import ValidationError
from django.http import QueryDict

from handrail_server.dashboard.pages.base.forms import fields
from handrail_server.dashboard.pages.base.forms.form import Form
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.files.forms import MessageForm
from handrail_server.runs.actions.feedback import MAX_COMMENT_CHARS


def _box(label: str, placeholder: str) -> fields.Field:
    return fields.Field(label, rows=1, unlabelled=True, placeholder=placeholder, required=True)


class _DockForm(Form):
    """A text box at the bottom of a run's page. There can be several, so each has its own prefix for ids."""

    id_prefix: ClassVar[str]

    def __init__(self, posted: QueryDict | None = None) -> None:
        super().__init__(posted, auto_id=f"{self.id_prefix}-%s")

    @classmethod
    def shown(cls, visit: Visit, disabled_reason: str | None) -> Self | None:
        """None if the control is not offered. A form that was just refused is always shown, to keep its text."""
        if (refused := visit.submitted_as(cls)) or disabled_reason is None:
            return refused
        form = cls()
        form.set_disabled(bool(disabled_reason))
        return form


class SteerForm(_DockForm, MessageForm):
    id_prefix = "steer"
    message = _box("Steer this run", "Tell the agent something before its next step…")


class FollowUpForm(_DockForm, MessageForm):
    id_prefix = "follow-up"
    message = _box("Follow-up message", "Send a follow-up…")

    error_fields = {"content": "message"}


class AnswerForm(_DockForm):
    id_prefix = "to-child"
    answer = _box("Your answer", "Answer instead of the parent…")


class FeedbackForm(Form):
    """The thumb is the button that sends it. A chat has one of these forms for each run."""

    comment = fields.Field(
        "Your comment",
        rows=2,
        unlabelled=True,
        placeholder="What was good or bad?",
        attrs={"maxlength": MAX_COMMENT_CHARS},
    )

    def __init__(self, run_id: int, posted: QueryDict | None = None, **options: Any) -> None:
        super().__init__(posted, auto_id=f"feedback-{run_id}-%s", **options)
        self.run_id = run_id


class ForkForm(Form):
    step = fields.WholeNumberField(
        "Keep the history through step",
        required=True,
        # As the step is typed, the page is fetched for that step, and its preview replaces the present one.
        attrs={
            "inputmode": "numeric",
            "hx-get": "fork",
            "hx-trigger": "input delay:150ms",
            "hx-select": "#kept-turn",
            "hx-target": "#kept-turn",
            "hx-swap": "outerHTML",
            "hx-sync": "this:replace",
        },
    )
    message = fields.Field(
        "Then say",
        rows=4,
        optional=True,
        placeholder="Try it another way…",
        hint="Without a message, the model continues from that step. If it had finished, it answers again.",
        attrs={"autofocus": True},
    )

    def clean_step(self) -> int:
        step: int | None = self.cleaned_data["step"]
        if step is None:
            raise ValidationError("Enter the last step to keep.")
        return step
