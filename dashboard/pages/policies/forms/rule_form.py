"""The fields of the one rule that is open in the policy editor."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, ClassVar, get_args

from django import forms
from django.conf import settings
from django.http import QueryDict

from handrail_server.dashboard.pages.base.forms import fields, parsing
from handrail_server.dashboard.pages.base.forms.form import Form
from handrail_server.dashboard.pages.policies.forms.condition_values import format_value, read_value
from handrail_server.policies.conditions import Condition
from handrail_server.policies.evaluation_cost import require_within_cost_limits
from handrail_server.policies.schema import Rule, Total
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import parse

VERDICTS = [("allow", "Allow"), ("ask", "Ask a person"), ("deny", "Deny")]
MAX_CONDITIONS = 50
_OPERATORS = [(op, op) for op in get_args(Condition.model_fields["op"].annotation)]
_WHEN_LOST = [("", "As the tool declares"), ("retry", "Run it again"), ("ask", "Ask a person"), ("fail", "Fail it")]


_TOTAL_KEYS = tuple(Total.model_fields)
_FOLDS = (
    (
        "Running total",
        "Only above a sum or a count, over all runs",
        "ask deny",
        ("total_of", "total_over", "total_within", "total_per"),
    ),
    ("Untrusted text", "Only once the agent has read text from outside", "ask deny", ("after",)),
    ("Time limits", "How long an approval may take, and how long it lasts", "ask", ("expires_after", "valid_for")),
    ("Repeated and lost calls", "", "allow ask deny", ("after_calls", "when_lost")),
)


@dataclass(frozen=True)
class Fold:
    """Settings that most rules don't use. They are shown when someone opens them, or when one has a value."""

    title: str
    about: str
    verdicts: str
    """The verdicts that these settings apply to, with spaces between them."""
    fields: list[forms.BoundField]

    @property
    def is_open(self) -> bool:
        return any(field.value() or field.errors for field in self.fields)


class AmountField(fields.Field):
    """An exact number as text. It may be typed with a dollar sign, but it need not be money."""

    def parse(self, text: str) -> str | None:
        try:
            return parsing.usd("", text.strip())
        except parsing.AmbiguousNumber:
            raise
        except Invalid:
            raise forms.ValidationError("must be a number, such as 5000 or 0.5") from None

    def to_text(self, value: Any) -> str:
        return f"{value:f}" if isinstance(value, Decimal) else str(value or "")


class ConditionForm(Form):
    arg = fields.PickerField(
        "Argument", unlabelled=True, mono=True, placeholder="Argument", attrs={"list": "argument-names"}
    )
    op = fields.ChoiceField("Test", _OPERATORS, unlabelled=True)
    value = fields.Field("Value", unlabelled=True, mono=True, placeholder="Value")

    def __init__(self, data: QueryDict | None = None, **options: Any) -> None:
        super().__init__(data, **options)

    @property
    def texts(self) -> dict[str, str]:
        return {name: self[name].value() or "" for name in self.fields}

    def clean_value(self) -> Any:
        """How the text is read depends on the operator. Spaces count in a regular expression."""
        try:
            return read_value("value", self.texts["op"], self.texts["value"])
        except Invalid as error:
            raise forms.ValidationError(error.fields["value"][0]) from None


ConditionFormSet = forms.formset_factory(ConditionForm, extra=0, max_num=MAX_CONDITIONS, absolute_max=MAX_CONDITIONS)


class RuleForm(Form):
    verdict = fields.ChoiceField("Verdict", VERDICTS, initial="ask")
    tool = fields.PickerField(
        "Tool",
        mono=True,
        placeholder="Search tools",
        hint="A name, or a pattern like `refund*`",
        attrs={"list": "tool-names", "data-tool": True},
    )
    except_ = fields.MultiPickerField(
        "Except", mono=True, optional=True, placeholder="None", attrs={"list": "tool-names"}
    )
    after_calls = fields.WholeNumberField("Earlier calls before it applies", optional=True, placeholder="None")
    when_lost = fields.ChoiceField(
        "If the call is lost", _WHEN_LOST, lambda text: text or None, hint="When it times out, or its worker dies"
    )
    approvers = fields.MultiPickerField(
        "Approvers", placeholder="Any operator or admin", hint="Groups, roles, members or the end user"
    )
    approvals = fields.WholeNumberField("People who must approve", placeholder="1")
    exclude_requester = fields.SwitchField(
        "The requester can't approve", hint="Whoever started, forked, retried or steered the run"
    )
    describe = fields.Field(
        "What approvers read",
        rows=2,
        optional=True,
        placeholder="Pay {amount} USD to {vendor_id}",
        hint="A name in braces inserts that argument. The exact arguments are always shown too",
    )
    total_of = fields.PickerField(
        "Add up",
        coerce=lambda text: text or None,
        mono=True,
        placeholder="Count the calls",
        hint="An argument, such as `amount`",
        attrs={"list": "argument-names"},
    )
    total_over = AmountField("Applies above", placeholder="No limit", hint="This call counts too")
    total_within = fields.DurationField(
        "Within the last", placeholder="Such as 12h or 7d", hint="Changing this starts the total again at 0"
    )
    total_per = fields.MultiPickerField(
        "Separately for each",
        mono=True,
        optional=True,
        placeholder="One total for all calls",
        hint="Arguments, or `@user` for the run's end user",
        attrs={"list": "per-names"},
    )
    after = fields.MultiPickerField(
        "After text from",
        mono=True,
        placeholder="Search tools",
        hint="Tools, or `@hook` for a hook's body. It counts even through a sub-agent, a summary or a memory",
    )
    expires_after = fields.DurationField(
        "Deadline", placeholder="None", hint="After this the call is denied. Write 30m, 12h or 7d"
    )
    valid_for = fields.DurationField(
        "Approval is valid for", placeholder="No limit", hint="A call that isn't sent by then needs a new approval"
    )

    error_fields: ClassVar[Mapping[str, str]] = {
        "except": "except_",
        "total": "total_over",
        **{f"total.{key}": f"total_{key}" for key in _TOTAL_KEYS},
    }

    def __init__(self, posted: QueryDict | None = None, rule: Rule | None = None) -> None:
        values = dict(rule or ())
        values |= {f"total_{key}": value for key, value in values.get("total") or ()}
        if values.get("approvals") == 1:  # A field with a value would stay in view when the verdict changes.
            del values["approvals"]
        super().__init__(posted, initial=values)
        when = [dict(each) | {"value": format_value(each.op, each.value)} for each in (rule.when if rule else ())]
        self.conditions = ConditionFormSet(posted, initial=when, prefix="when", auto_id="field-%s")

    @classmethod
    def refused(cls, rule: Rule, errors: Mapping[str, list[str]]) -> "RuleForm":
        """The form of a rule that an action has refused, with each error at its field."""
        opened, texts = cls(rule=rule), QueryDict(mutable=True)
        for part in (opened, opened.conditions.management_form, *opened.conditions):
            texts.update({field.html_name: str(field.value() or "") for field in part})
        form = cls(texts)
        for path, messages in errors.items():
            form._add_schema_error(path, messages, form.conditions.forms)
        return form

    @property
    def folds(self) -> list[Fold]:
        return [
            Fold(title, about, verdicts, [self[name] for name in names]) for title, about, verdicts, names in _FOLDS
        ]

    @property
    def may_add_condition(self) -> bool:
        return len(self.conditions) < MAX_CONDITIONS

    def add_condition(self) -> None:
        self._show_conditions([*(each.texts for each in self.conditions), {}])

    def remove_condition(self, index: int) -> None:
        self._show_conditions([each.texts for position, each in enumerate(self.conditions) if position != index])

    def read(self) -> Rule | None:
        """The rule, or None if a field has an error. A condition that was left blank is ignored."""
        typed = [each for each in self.conditions if (each.texts["arg"] + each.texts["value"]).strip()]
        all_parsed = all([each.is_valid() for each in (self, *typed)])  # noqa: C419 - Every form must be cleaned.
        try:
            rule = parse(Rule, self._rule_data() | {"when": [{"value": None} | each.cleaned_data for each in typed]})
            require_within_cost_limits([rule], settings.LIMITS)
        except Invalid as error:
            for path, texts in error.fields.items():
                self._add_schema_error(path.removeprefix("rules.0."), texts, typed)
            return None
        return rule if all_parsed else None

    def _rule_data(self) -> dict[str, Any]:
        """The keys of the rule. One whose field is empty is left out, so that it has its default or is required."""
        data = {name.removesuffix("_"): value for name, value in self.cleaned_data.items() if value is not None}
        if total := {key: value for key in _TOTAL_KEYS if (value := data.pop(f"total_{key}", [])) != []}:
            data["total"] = total
        if not data.get("describe", "").strip():
            data.pop("describe", None)
        return data

    def _show_conditions(self, texts: Sequence[Mapping[str, str]]) -> None:
        self.conditions = ConditionFormSet(initial=texts[:MAX_CONDITIONS], prefix="when", auto_id="field-%s")

    def _add_schema_error(self, path: str, texts: list[str], conditions: Sequence[Form]) -> None:
        form: Form = self
        match path.split("."):
            case ["when", index, "arg"]:
                form, path, texts = conditions[int(index)], "arg", ["must be a name, or a path like `customer.country`"]
            case ["when", index, *part]:
                form, path = conditions[int(index)], part[0] if part else "value"
            case ["body"]:  # An error about a key that can have no effect begins with the name of that key.
                path, _, rest = texts[0].partition(" ")
                texts = [f"This {rest}."]
        form.add_refusal(Invalid({path: texts}))
