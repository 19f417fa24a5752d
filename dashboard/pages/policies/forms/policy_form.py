"""The form of the policy editor. Its settings are merged like any form's fields, and `RuleList` merges its rules."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from django import forms
from django.http import QueryDict

from handrail_server.dashboard.pages.base.forms import fields
from handrail_server.dashboard.pages.base.forms.form import CLASH, Form, read_base
from handrail_server.dashboard.pages.base.visit import number_or_zero
from handrail_server.dashboard.pages.policies.forms.rule_form import VERDICTS
from handrail_server.dashboard.pages.policies.forms.rule_list import RuleList
from handrail_server.policies.descriptions import LABELS
from handrail_server.policies.schema import Policy, SubagentRules, UsageLimits, UserBudget, WrittenPolicy
from handrail_server.tenants.base.errors import Conflict, Invalid, RequestError
from handrail_server.tenants.base.schemas import parse

_SECTIONS = {
    "subagents": tuple(SubagentRules.model_fields),
    "limits": tuple(UsageLimits.model_fields),
    "user_budget": tuple(UserBudget.model_fields),
}
_MODES = [("open", "Any agent"), ("allowlist", "Only those listed"), ("disabled", "No agent")]
_AT_A_LIMIT = [("fail", "Fail the run"), ("ask", "Ask an admin for more")]
_ALLOWLIST = fields.MultiPickerField(LABELS["allowed_agents"], placeholder="Search agents")
_KEEP = [("both", "Keep both"), ("mine", "Keep only mine"), ("theirs", "Keep only theirs")]


class PolicyForm(Form):
    """Every button posts the whole form, with its name in the field `do`."""

    otherwise = fields.ChoiceField(LABELS["otherwise"], VERDICTS)
    mode = fields.ChoiceField(LABELS["mode"], _MODES)
    allowed_agents = _ALLOWLIST
    allow_list_agents = fields.SwitchField(LABELS["allow_list_agents"])
    max_depth = fields.WholeNumberField(LABELS["max_depth"])
    child_humans = fields.ChoiceField(
        LABELS["child_humans"], [("escalate", "Ask in the inbox"), ("never", "Fail the call")]
    )
    max_requests = fields.WholeNumberField(LABELS["max_requests"], placeholder="No limit")
    max_tool_calls = fields.WholeNumberField(LABELS["max_tool_calls"], placeholder="No limit")
    max_tokens = fields.WholeNumberField(LABELS["max_tokens"], placeholder="No limit")
    max_cost_usd = fields.MoneyField(LABELS["max_cost_usd"], placeholder="No limit")
    on_limit = fields.ChoiceField(LABELS["on_limit"], _AT_A_LIMIT)
    max_usd = fields.MoneyField("US dollars for each user", placeholder="No limit")
    within = fields.DurationField("In any period of", placeholder="1d")
    keep = fields.ChoiceField("Which changes to the rules to keep", _KEEP, widget=forms.RadioSelect)

    error_fields: ClassVar[Mapping[str, str]] = {
        f"{section}.{name}": name for section, names in _SECTIONS.items() for name in names
    }

    def __init__(self, stored: Policy, names: Mapping[int, str] | None, posted: QueryDict | None = None) -> None:
        """`names` has the tenant's agents by id. It is None for the installation's policy."""
        self._names = names or {}
        self._listed = [id for id in stored.subagents.allowed_agents if id in self._names]
        data = stored.model_dump(mode="json", exclude={"rules"})
        values = {"otherwise": stored.otherwise, **data["subagents"], **data["limits"], **data["user_budget"]}
        values["allowed_agents"] = [self._names[id] for id in self._listed]
        super().__init__(None if posted is None else posted.copy(), stored=values)
        if names is None:  # A tenant's admin could get around these two options.
            self.set_choices("mode", [each for each in _MODES if each[0] != "allowlist"])
            self.set_choices("on_limit", _AT_A_LIMIT[:1])
        self.set_choices("allowed_agents", [(name, "") for name in self._names.values()])
        self.rules = RuleList(stored.rules, posted)
        self.button = posted.get("do", "") if posted else ""
        if isinstance(self.data, QueryDict) and self.is_bound:
            self.data.setdefault("keep", "both")
            self._follow_renames(self.data)
            self._tie_allowlist_to_mode(self.data)
            self.rules.press(self.button)

    @property
    def changes(self) -> dict[str, Any]:
        """The keys of the policy that differ from what is stored."""
        changed = super().changes
        changes = {
            section: {name: changed[name] for name in names if name in changed} for section, names in _SECTIONS.items()
        }
        if changed.keys() & {"mode", "allowed_agents"}:
            is_used = self.cleaned_data["mode"] == "allowlist"
            changes["subagents"]["allowed_agents"] = self.cleaned_data["allowed_agents"] if is_used else []
        if changes["user_budget"].get("within", 1) is None:
            changes["user_budget"]["within"] = UserBudget().within
        result: dict[str, Any] = {section: keys for section, keys in changes.items() if keys}
        if "otherwise" in changed:
            result["otherwise"] = changed["otherwise"]
        if self.rules.is_edited:
            result["rules"] = [rule.model_dump(mode="json") for rule in self.rules.to_save(self.cleaned_data["keep"])]
        return result

    @property
    def clashes(self) -> dict[str, str]:
        clashes = super().clashes
        if "mode" in clashes and self._listed:
            clashes["mode"] += f": {self['allowed_agents'].initial}"
        return clashes

    @property
    def is_pending(self) -> bool:
        return self.is_bound and bool(self.errors or self.changes)

    def is_valid(self) -> bool:
        return super().is_valid() and not self.rules.has_error

    def hidden_values(self) -> Iterator[tuple[str, str]]:
        yield from super().hidden_values()
        yield from self.rules.hidden_values()
        yield "listed_ids", " ".join(map(str, self._listed))

    def full_clean(self) -> None:
        super().full_clean()
        if not self.is_bound:
            return
        if self.rules.merge() and self.status != Conflict.status:
            self.add_refusal(Conflict(CLASH))
        elif self.rules.has_error and self.status != Conflict.status:
            self.status = Invalid.status
        if self.status == Invalid.status:  # The action won't be called, so its schema's errors are added here.
            try:
                parse(WrittenPolicy, self.changes)
            except Invalid as error:
                self.add_refusal(error)

    def add_refusal(self, error: RequestError) -> None:
        """Closed rules have no fields, so an error in one says which rule it is about, and that rule is opened."""
        if isinstance(error, Invalid):
            self.rules.show_refusal(error.fields)
            error = Invalid(
                {path: [_about_rules(path, each) for each in texts] for path, texts in error.fields.items()}
            )
        super().add_refusal(error)

    def _follow_renames(self, posted: QueryDict) -> None:
        """Without this, taking an agent off the allowlist would have no effect if it has been renamed meanwhile."""
        if "initial-allowed_agents" not in posted:
            return
        before = _ALLOWLIST.split(self._opened_with(posted, "allowed_agents"))
        ids = map(number_or_zero, posted.get("listed_ids", "").split())
        renamed = {old: self._names[id] for old, id in zip(before, ids, strict=False) if id in self._names}
        mine, base = (
            _ALLOWLIST.to_text([renamed.get(name, name) for name in names])
            for names in (_ALLOWLIST.split(posted.get("allowed_agents", "")), before)
        )
        posted["allowed_agents"], posted["initial-allowed_agents"] = mine, json.dumps(base)

    def _tie_allowlist_to_mode(self, posted: QueryDict) -> None:
        """Leaving the mode `allowlist` deletes the list, so that clashes with the other person's change to the list."""
        keys = ("mode", "allowed_agents")
        base = _launches(*(self._opened_with(posted, key) for key in keys))
        mine = _launches(*(posted.get(key, self._opened_with(posted, key)) for key in keys))
        theirs = _launches(*(self[key].initial for key in keys))
        if base not in (mine, theirs) and mine[0] != theirs[0]:
            posted["initial-mode"] = json.dumps("")  # Now both people have changed the mode.
            if theirs[0] != "allowlist":
                posted["initial-allowed_agents"] = json.dumps("")

    def _opened_with(self, posted: QueryDict, name: str) -> str:
        return str(read_base(posted.get(self.add_initial_prefix(name)), self[name].initial))


def _launches(mode: str, allowlist: str) -> tuple[str, set[str]]:
    return mode, set(_ALLOWLIST.split(allowlist) if mode == "allowlist" else ())


def _about_rules(path: str, text: str) -> str:
    match path.split("."):
        case ["rules", number, "approvers"]:
            return f"The approvers of rule {int(number) + 1} {text}."
        case ["rules", number, *_]:
            return f"Rule {int(number) + 1}: {text}"
        case ["rules"] if text[0].islower():
            return f"The rules {text}"
    return text
