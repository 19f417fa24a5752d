"""The rules of a policy while they are edited, and their merge with the rules that someone else has saved.

Only one rule at a time is open and has fields. The closed rules travel as JSON in one hidden field, so a policy of any
size stays under the limit on the number of fields.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from django.http import QueryDict

from handrail.text import read_json
from handrail.wire import to_json
from handrail_server.dashboard.pages.base.forms import merging
from handrail_server.dashboard.pages.base.visit import number_or_zero
from handrail_server.dashboard.pages.policies.forms.rule_form import RuleForm
from handrail_server.policies.descriptions import Change, changes_between
from handrail_server.policies.presets import UNTRUSTED_TEXT_RULES
from handrail_server.policies.schema import MAX_RULES, Rule, WrittenPolicy
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import parse


class BothSides(NamedTuple):
    """What each person changed in the list of rules."""

    theirs: list[Change]
    mine: list[Change]


class RuleList:
    """`base` has the rules that the editor was opened with, and `stored` has those that are saved now."""

    def __init__(self, stored: Sequence[Rule], posted: QueryDict | None) -> None:
        given = {name: values[-1] for name, values in posted.lists()} if posted else {}
        self.stored = list(stored)
        self.base = _read(given["initial-rules"]) if "initial-rules" in given else list(stored)
        self.closed = _read(given["rules"]) if "rules" in given else list(self.base)
        self.open = RuleForm(posted) if given.get("open") else None
        self.open_index = min(number_or_zero(given.get("open", "")), len(self.closed))
        self.has_error = False
        """Whether a button could not close the open rule."""
        self._is_only_opened = False
        """Whether this request has opened a rule of an unedited list, which changes nothing yet."""
        self._shown_digest = given.get("clashed_rules", "")
        """Identifies the stored rules that the page has shown as the other side of a clash."""

    @property
    def is_edited(self) -> bool:
        if self._is_only_opened:
            return False
        return self.open is not None or _as_json(self.closed) != _as_json(self.stored)

    @property
    def may_add(self) -> bool:
        return len(self.closed) + (self.open is not None) < MAX_RULES

    @property
    def missing_from_preset(self) -> list[Rule]:
        """Those rules of the preset for untrusted text that the list doesn't have."""
        return _without(UNTRUSTED_TEXT_RULES, self.closed)

    @property
    def clash(self) -> BothSides | None:
        if not self._shown_digest:
            return None
        # An open rule is missing from `closed`, and would be listed as removed.
        return BothSides(_changes(self.base, self.stored), [] if self.open else _changes(self.base, self.closed))

    def hidden_values(self) -> Iterator[tuple[str, str]]:
        yield "rules", _as_json(self.closed)
        yield "initial-rules", _as_json(self.base)
        yield "open", str(self.open_index) if self.open else ""
        yield "clashed_rules", self._shown_digest

    def press(self, button: str) -> None:
        """Does what a button such as `add`, `edit:2` or `remove-condition:0` says. Most close the open rule first."""
        verb, _, number = button.partition(":")
        index = number_or_zero(number)
        if self.open and verb == "add-condition":
            self.open.add_condition()
        elif self.open and verb == "remove-condition":
            self.open.remove_condition(index)
        elif verb == "remove":
            self._remove(index)
        elif verb and self._close():
            if verb == "add":
                self._take_stored_if_unedited()
                self.open, self.open_index = RuleForm(), len(self.closed)
            elif verb == "preset":
                self._take_stored_if_unedited()
                self.closed += self.missing_from_preset[: MAX_RULES - len(self.closed)]
            elif verb == "edit" and index < len(self.closed):
                self._edit(self.closed[index], index)

    def merge(self) -> bool:
        """Takes in someone else's change, if there is one. Returns whether it is a clash that has not been shown."""
        if self.open:
            return False
        shown, self._shown_digest = self._shown_digest, ""
        base, mine, theirs = (sorted(map(_key, each)) for each in (self.base, self.closed, self.stored))
        merged, clashes = merging.merge(base, mine, theirs)
        if clashes:
            self._shown_digest = hashlib.blake2b(to_json(theirs).encode(), digest_size=12).hexdigest()
        else:
            self.base, self.closed = self.stored, list(self.stored) if merged == theirs else self.closed
        return self._shown_digest not in ("", shown)

    def to_save(self, keep: str) -> list[Rule]:
        """`keep` settles a clash. With `both`, each person's additions and removals count."""
        if not self._shown_digest or keep == "mine":
            return self.closed
        if keep == "theirs":
            return self.stored
        removed, added = _without(self.base, self.closed), _without(self.closed, self.base)
        return _without(self.stored, removed) + _without(added, _without(self.stored, self.base))

    def show_refusal(self, errors: Mapping[str, list[str]]) -> None:
        """Opens the first rule that an action has refused. After a clash, the action's rules were not this list."""
        found = [parts for path in errors if len(parts := path.split(".", 2)) == 3 and parts[0] == "rules"]
        if found and not self.open and not self._shown_digest and (index := int(found[0][1])) < len(self.closed):
            own = {parts[2]: errors[".".join(parts)] for parts in found if parts[1] == found[0][1]}
            self.open, self.open_index = RuleForm.refused(self.closed.pop(index), own), index

    def _close(self) -> bool:
        if self.open:
            if (rule := self.open.read()) is None:
                self.has_error = True
                return False
            self.closed.insert(self.open_index, rule)
            self.open = None
        return True

    def _remove(self, index: int) -> None:
        if self.open and index == self.open_index:
            self.open = None
            return
        position = index - (self.open is not None and index > self.open_index)
        del self.closed[position : position + 1]
        self.open_index -= position < self.open_index

    def _edit(self, rule: Rule, index: int) -> None:
        stored = [_key(each) for each in self.stored]
        if _key(rule) in stored and self._take_stored_if_unedited():
            index = stored.index(_key(rule))
        self._is_only_opened = not self.is_edited
        self.open, self.open_index = RuleForm(rule=self.closed.pop(index)), index

    def _take_stored_if_unedited(self) -> bool:
        """An edit that begins on an old page starts from the present rules, and so causes no needless clash."""
        if is_taken := _as_json(self.closed) == _as_json(self.base) != _as_json(self.stored):
            self.base, self.closed, self._shown_digest = self.stored, list(self.stored), ""
        return is_taken


def _read(text: str) -> list[Rule]:
    try:
        return parse(WrittenPolicy, {"rules": read_json(text)}).rules
    except (ValueError, Invalid):
        raise Invalid.field("rules", "The form's data is damaged. Reload the page.") from None


def _key(rule: Rule) -> str:
    """Rules are compared as JSON, where `true` is not `1`."""
    return to_json(rule.model_dump(mode="json", exclude_defaults=True))


def _as_json(rules: Sequence[Rule]) -> str:
    return f"[{','.join(map(_key, rules))}]"


def _without(rules: Sequence[Rule], others: Sequence[Rule]) -> list[Rule]:
    """Each of `others` takes away one equal rule."""
    left, kept = Counter(map(_key, others)), []
    for rule in rules:
        left[key := _key(rule)] -= 1
        if left[key] < 0:
            kept.append(rule)
    return kept


def _changes(old: Sequence[Rule], new: Sequence[Rule]) -> list[Change]:
    return changes_between(*({"rules": [rule.model_dump(mode="json") for rule in each]} for each in (old, new)))
