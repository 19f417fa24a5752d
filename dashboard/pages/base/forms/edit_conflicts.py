"""Keeps a form from undoing what someone else saved after it was drawn.

The form carries a fingerprint of each stored field, in its hidden field `seen`.
"""

import hashlib
from collections.abc import Mapping

from handrail_server.dashboard.pages.base.forms.drafts import Draft
from handrail_server.tenants.base.errors import Conflict

_LONGEST_SHOWN = 200

Texts = Mapping[str, str]


class StaleForm(Conflict):
    def __init__(self, stored: Texts, seen: Texts) -> None:
        super().__init__("Someone else saved a change after you opened this form, so yours is not saved yet.")
        self.stored, self.seen = stored, seen

    def draft(self, form: str, typed: Texts) -> Draft:
        """The typed edits on top of what is stored now. A field that both changed is marked."""
        values, errors = {**typed, "seen": fingerprints(self.stored)}, {}
        for key, theirs in self.stored.items():
            if key not in typed or _fingerprint(theirs) in (self.seen.get(key), _fingerprint(typed[key])):
                continue
            if _fingerprint(typed[key]) == self.seen.get(key):
                values[key] = theirs
            else:
                now = "nothing" if not theirs else theirs if len(theirs) <= _LONGEST_SHOWN else "something else"
                errors[key] = f"They changed this to {now}. Saving again replaces that."
        advice = "Your edits are now shown on top of theirs. Look them over, and save again."
        return Draft(form, values, errors, f"{self.message} {advice}", self.status)


def fingerprints(stored: Texts) -> str:
    return " ".join(f"{key}:{_fingerprint(text)}" for key, text in stored.items())


def require_unchanged(seen: str, stored: Texts) -> None:
    if seen and seen != fingerprints(stored):
        raise StaleForm(stored, {key: mark for key, _, mark in (each.partition(":") for each in seen.split())})


def _fingerprint(text: str) -> str:
    """Browsers send every line break as CRLF."""
    return hashlib.blake2b(text.replace("\r\n", "\n").encode(errors="replace"), digest_size=8).hexdigest()
