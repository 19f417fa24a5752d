"""The forms of a suite's settings, and of a run's checks."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from django.http import QueryDict

from handrail.text import read_json
from handrail_server.agents.yaml_text import read_yaml
from handrail_server.dashboard.pages.base.forms import fields
from handrail_server.dashboard.pages.base.forms.form import Form
from handrail_server.runs.evals.suites.schema import Check
from handrail_server.runs.evals.suites.suggestions import SuggestedCheck
from handrail_server.tenants.base.errors import Invalid


class SuiteForm(Form):
    name = fields.Field("Name", required=True)
    judge = fields.PickerField(
        "Judge", coerce=lambda name: name or None, optional=True, hint="The model that judges this suite's rubrics."
    )
    max_cost_usd = fields.MoneyField(
        "Cap for each eval, in dollars", optional=True, hint="A CI key can't go above it, or above $5 if it is empty."
    )


class _YamlField(fields.CodeField):
    def parse(self, text: str) -> Any:
        return read_yaml(text) if text.strip() else None


class TypedCheck(NamedTuple):
    check: Any
    field: str
    """The field that shows its errors."""


class ChecksForm(Form):
    """The run's checks and the suggested ones are boxes to tick. The other fields each add a check."""

    suite = fields.PickerField("Suite", required=True, hint="Pick a suite, or type a name to create one.")
    checks = fields.TicksField("Checks", template_name="suites/ticks.html")
    kind = fields.ChoiceField("The draft", [("must_call", "Must call"), ("must_not_call", "Must not call")])
    tool = fields.PickerField("Tool")
    arguments = _YamlField("With these arguments", rows=2, optional=True, placeholder="cents: 500")
    step = fields.WholeNumberField("Only at step", optional=True)
    contains = fields.Field("The output contains", hint="Upper and lower case count as the same.")
    json_schema = _YamlField(
        "The output fits this JSON Schema", rows=2, placeholder="{type: object, required: [total]}"
    )
    rubric = fields.Field(
        "A judge finds that the output meets this rubric",
        rows=2,
        placeholder="It apologises, and promises no date.",
        hint="The suite's judge model decides this, so the result is a model's opinion.",
    )

    def __init__(
        self,
        posted: QueryDict | None,
        stored: Sequence[Check] | None,
        suggested: Sequence[SuggestedCheck],
        tools: Iterable[str],
        suites: Sequence[str] = (),
    ) -> None:
        """`stored` is None for a run that is being added, and only then does the form ask for the suite."""
        initial = {
            "suite": suites[0] if len(suites) == 1 else "",
            "checks": [_value(each.check) for each in suggested if each.recommended],
        }
        kept = None if stored is None else {"checks": [_value(check) for check in stored]}
        super().__init__(posted, stored=kept, initial=initial)
        offered = [*(stored or ()), *(each.check for each in suggested)]
        reasons = {_value(each.check): each.reason for each in suggested}
        descriptions = {_value(check): check.description for check in offered}
        self.set_choices("checks", list(descriptions.items()))
        self._reasons = [reasons.get(value, "") for value in descriptions]
        self.set_choices("tool", [(name, "") for name in sorted(tools)])
        self.set_choices("suite", [(name, "") for name in suites])
        if stored is not None:
            del self.fields["suite"]

    @property
    def boxes(self) -> list[tuple[Any, str]]:
        """Each box, with the reason why its check is suggested."""
        return list(zip(self["checks"], self._reasons, strict=True))

    def typed_checks(self) -> list[TypedCheck]:
        values = self.cleaned_data
        try:
            found = [TypedCheck(read_json(value), "checks") for value in values["checks"]]
        except ValueError:
            raise Invalid.field("checks", "can't be read. Reload the page.") from None
        if any(values[name] not in (None, "") for name in ("tool", "arguments", "step")):
            call = {name: values[name] for name in ("kind", "arguments", "step")} | {"tool": values["tool"] or None}
            found.append(TypedCheck(call, "tool"))
        if values["contains"]:
            found.append(TypedCheck({"kind": "output_contains", "text": values["contains"]}, "contains"))
        if values["json_schema"] is not None:
            found.append(TypedCheck({"kind": "output_fits", "json_schema": values["json_schema"]}, "json_schema"))
        if values["rubric"].strip():
            found.append(TypedCheck({"kind": "rubric", "text": values["rubric"].strip()}, "rubric"))
        return found


def by_field(invalid: Invalid, typed: Sequence[TypedCheck]) -> Invalid:
    """Moves errors such as `checks.2.step` to the field in which that part was typed."""
    errors: dict[str, list[str]] = {}
    for path, texts in invalid.fields.items():
        match path.split("."):
            case ["checks", index, *inner] if index.isdecimal() and int(index) < len(typed):
                field = typed[int(index)].field
                path = inner[0] if inner and field == "tool" else field
            case ["name"]:
                path = "suite"
        errors.setdefault(path, []).extend(texts)
    return Invalid(errors)


def _value(check: Check) -> str:
    """A box holds its whole check, so it means the same whatever someone else has changed meanwhile."""
    return json.dumps(check.as_written())
