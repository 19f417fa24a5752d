"""Keeps a form from undoing a change that someone else saved after the form was opened.

The form's hidden field `seen` carries a fingerprint of each value that was stored when it was opened.
"""

import hashlib
from collections.abc import Mapping

from handrail_server.dashboard.pages.base.forms.drafts import Draft
from handrail_server.tenants.base.errors import Conflict

_MAX_SHOWN_CHARS = 200

Values = Mapping[str, str]


class StaleForm(Conflict):
    """The stored values have changed since the form was opened."""

    def __init__(self, stored: Values, seen: Values) -> None:
        super().__init__("Someone else saved a change after you opened this form, so yours is not saved yet.")
        self.stored, self.seen = stored, seen

    def draft(self, form: str, typed: Values) -> Draft:
        """The typed edits on top of what is stored now. A field that both people changed gets an error."""
        values, errors = {**typed, "seen": fingerprints(self.stored)}, {}
        for key, theirs in self.stored.items():
            if key not in typed or _fingerprint(theirs) in (self.seen.get(key), _fingerprint(typed[key])):
                continue
            if _fingerprint(typed[key]) == self.seen.get(key):
                values[key] = theirs
            else:
                now = "nothing" if not theirs else theirs if len(theirs) <= _MAX_SHOWN_CHARS else "something else"
                errors[key] = f"They changed this to {now}. Saving again replaces that."
        advice = "Your edits are now shown on top of theirs. Check them, and save again."
        return Draft(form, values, errors, f"{self.message} {advice}", self.status)


def fingerprints(stored: Values) -> str:
    """The value of the field `seen`."""
    return " ".join(f"{key}:{_fingerprint(text)}" for key, text in stored.items())


def require_unchanged(seen: str, stored: Values) -> None:
    """Raises `StaleForm` if `stored` differs from what the form was opened with."""
    if seen and seen != fingerprints(stored):
        raise StaleForm(
            stored, {key: fingerprint for key, _, fingerprint in (each.partition(":") for each in seen.split())}
        )


def _fingerprint(text: str) -> str:
    """Line breaks are normalised first, because browsers send every one as CR LF."""
    return hashlib.blake2b(text.replace("\r\n", "\n").encode(errors="replace"), digest_size=8).hexdigest()
