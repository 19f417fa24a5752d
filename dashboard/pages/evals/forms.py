"""The options of an eval. They are posted inside the agent's editor, together with the draft."""

import hashlib
import json
import re
from typing import Any

from django import forms
from django.http import QueryDict

from handrail_server.dashboard.pages.base.forms import parsing
from handrail_server.dashboard.pages.base.forms.fields import (
    ChoiceField,
    Field,
    MoneyField,
    MultiPickerField,
    PickerField,
    SwitchField,
    WholeNumberField,
)
from handrail_server.dashboard.pages.base.forms.form import Form
from handrail_server.tenants.base.errors import Invalid, RequestError

DEFAULT_LIMIT = 100
FILTERS: dict[str, dict[str, Any]] = {
    "week": {"days": 7},
    "corrected": {"corrected": True},
    "down": {"feedback": "down"},
}
SOURCES = {
    "same": "The same runs again",
    "week": "The last 7 days",
    "corrected": "Corrected by a person",
    "down": "Thumbs down",
    "suite": "A suite",
    "ids": "Listed runs",
}


class _IdsField(Field):
    def parse(self, text: str) -> list[str]:
        """The ids are read only if they are the chosen source."""
        return re.findall(r"[^\s,#]+", text)


class TrialForm(Form):
    error_fields = {"runs": "source", "runs.ids": "ids", "runs.limit": "limit", "runs.suite": "suite"}

    source = ChoiceField("Runs to replay", widget=forms.RadioSelect)
    limit = WholeNumberField("Number of runs", hint="The newest that match.", placeholder=str(DEFAULT_LIMIT))
    suite = ChoiceField("Suite")
    ids = _IdsField("Run ids", placeholder="1042, 1043")
    control = SwitchField(
        "Also replay the current version",
        hint="A control. Models vary, so it shows what changes even without your draft. It adds its own cost.",
    )
    judge = PickerField("Judge", optional=True, placeholder="None", hint="A model that compares the answers' wording.")
    max_cost_usd = MoneyField("Cap in dollars", optional=True, hint="The eval stops before it spends more.")
    ignore = MultiPickerField(
        "Arguments to ignore",
        optional=True,
        placeholder="None",
        hint="Free text differs every time. Type `reason` for all tools, or `refund.reason` for one.",
    )

    def __init__(self, posted: QueryDict | None = None, **initial: Any) -> None:
        super().__init__(posted, prefix="eval", initial={"source": "week"} | initial)

    def clean(self) -> dict[str, Any]:
        typed = super().clean()
        if typed.get("source") not in SOURCES:
            self.add_error("source", "Choose which runs to replay.")
        elif typed["source"] == "ids":
            try:
                typed["ids"] = [parsing.whole_number("ids", each) for each in typed["ids"]]
            except Invalid:
                typed["ids"] = []
            if not typed["ids"]:
                self.add_error("ids", "Give the ids of one or more runs, such as `1042, 1043`.")
        return typed

    def request(self, earlier_runs: list[int]) -> dict[str, Any]:
        """The keys of an `EvalRequest`, apart from the agent and the draft."""
        typed = self.cleaned_data
        limit = DEFAULT_LIMIT if typed["limit"] is None else typed["limit"]
        sources: dict[str, Any] = {name: wanted | {"limit": limit} for name, wanted in FILTERS.items()}
        sources |= {"same": earlier_runs, "suite": {"suite": typed["suite"]}, "ids": typed["ids"]}
        options = {key: typed[key] for key in ("control", "ignore", "max_cost_usd")}
        return {"runs": sources[typed["source"]], "judge": typed["judge"] or None, **options}

    def add_refusal(self, error: RequestError) -> None:
        if isinstance(error, Invalid):
            error = Invalid({path: _naming_setting(path, texts) for path, texts in error.fields.items()})
        super().add_refusal(error)


def _naming_setting(path: str, texts: list[str]) -> list[str]:
    """An error in the draft has no field among these options, so it must name its setting."""
    if path.startswith("changes."):
        return [f"In the draft, `{path.removeprefix('changes.')}`: {' '.join(texts)}"]
    return texts


def estimate_digest(request: dict[str, Any]) -> str:
    """A digest of the keys that an estimate depends on."""
    text = json.dumps([request[key] for key in ("changes", "runs", "control", "judge")], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()
