"""`Form`, the base class of every form, and `submitting`, which connects a posted form to an action."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, cast

from django import forms
from django.db import transaction
from django.http import QueryDict
from django.utils.datastructures import MultiValueDict

from handrail_server.dashboard.pages.base.forms.fields import ChoiceField, Choices, Field, SecretField, Text
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Conflict, Forbidden, Invalid, RequestError

CLASH = (
    "Nothing is saved yet, because someone else changed the same thing while you were editing. "
    "Both versions are shown. Keep what you want, and save again."
)


class Form(forms.Form):
    """A form that creates something, or edits what is `stored`.

    A form that edits carries the text that each field was opened with, in a hidden field `initial-NAME`. When it is
    posted, each field is merged with what is stored by then, and `changes` has only what this person changed.
    """

    error_fields: ClassVar[Mapping[str, str]] = {}
    """The field for each key of the action's errors that is not the name of a field."""

    def __init__(
        self, posted: QueryDict | None = None, *, stored: Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        """`stored` and `initial` have values as the actions take them, by field name."""
        options.setdefault("auto_id", "field-%s")
        super().__init__(posted, **(options if stored is None else options | {"initial": dict(stored)}))
        self.is_edit = stored is not None
        self.status = 200
        """The HTTP status of the page that shows this form."""
        self.proposed: Mapping[str, Any] = {}
        """Values that an edit opens with in place of the stored ones, as though the person had typed them."""
        self._clashed: list[str] = []
        self._unchanged: set[str] = set()
        self._unmerged: dict[str, Text] = {}
        """For each field whose text couldn't be read, what it was opened with. The next attempt merges from that."""

    @property
    def changes(self) -> dict[str, Any]:
        """The parsed values to pass to the action. An edit leaves out those that are already stored."""
        return {name: value for name, value in self.cleaned_data.items() if name not in self._unchanged}

    @property
    def clashes(self) -> dict[str, str]:
        """What someone else saved, for each field that both people changed. It is shown until the form is saved."""
        return {name: self._field(name).describe(self[name].initial) for name in self._clashed}

    @property
    def is_pending(self) -> bool:
        """Whether the page shows something that is not saved. A form with a step such as a preview overrides this."""
        return bool(self.errors)

    def set_choices(self, name: str, choices: Choices) -> None:
        cast(ChoiceField, self.fields[name]).choices = choices

    def set_disabled(self, is_disabled: bool) -> None:
        for field in self.fields.values():
            field.disabled = is_disabled

    def hidden_values(self) -> Iterator[tuple[str, str]]:
        """The names and values of the hidden fields that an edit needs for its merge."""
        for name in self._merged_fields():
            text = self._unmerged.get(name, self._field(name).to_text(self.initial[name]))
            yield self.add_initial_prefix(name), json.dumps(text if isinstance(text, str) else sorted(text))
        yield from (("clashed", name) for name in self._clashed)

    def add_refusal(self, error: RequestError) -> None:
        """Shows an action's error beside the fields that it names, or else above the form."""
        self.status = error.status
        if not isinstance(error, Invalid):
            self.add_error(None, error.message)
            return
        for path, texts in error.fields.items():
            name, inner = self._field_at(path)
            if name is None or not self.has_error(name):  # A second error tends to follow from the first.
                self.add_error(name, f"At {inner}: {' '.join(texts)}" if inner else " ".join(texts))

    def check(self, validate: Callable[[dict[str, Any]], object], /, **placeholders: Any) -> None:
        """Shows a schema's errors together with the fields' own, without calling the action. Call it in `clean`.

        A schema checks the rules between its keys only once each key is valid. So after an error it is asked again,
        without the fields that are wrong. `placeholders` stand in for those that it requires.
        """
        while True:
            wrong = len(self.errors)
            try:
                validate(placeholders | self.cleaned_data)
            except Invalid as error:
                # The action will report an error that belongs to no field. Here it would be added on every round.
                own = {path: texts for path, texts in error.fields.items() if self._field_at(path)[0]}
                if own:
                    self.add_refusal(Invalid(own))
            if len(self.errors) == wrong:
                return

    def get_initial_for_field(self, field: forms.Field, field_name: str) -> Text:
        if not self.is_bound and field_name in self.proposed:
            return cast(Field, field).to_text(self.proposed[field_name])
        return cast(Field, field).to_text(super().get_initial_for_field(field, field_name))

    def full_clean(self) -> None:
        has_new_clash = self.is_bound and self.is_edit and self._merge()
        super().full_clean()
        if has_new_clash:
            self.add_refusal(Conflict(CLASH))
        elif self.errors:
            self.status = Invalid.status

    def clean(self) -> dict[str, Any]:
        """A field that nobody changed keeps its stored value, even if its text can't show that value exactly."""
        for name in self._unchanged:
            self.errors.pop(name, None)
            self.cleaned_data[name] = self.initial.get(name)
        return self.cleaned_data

    def _merge(self) -> bool:
        """Replaces the posted texts by the merged ones. Returns whether there is a clash that has not been shown."""
        posted = cast(QueryDict, self.data)
        merged, has_new_clash = MultiValueDict(dict(posted.lists())), False
        for name in self._merged_fields():
            field, theirs, key = self._field(name), self[name].initial, self.add_prefix(name)
            base = read_base(posted.get(self.add_initial_prefix(name)), theirs)
            is_absent = field.disabled or (key not in posted and self.add_initial_prefix(name) not in posted)
            mine = base if is_absent else field.posted_text(self[name].data)
            try:
                text, clashes = field.merge(base, mine, theirs)
            except Invalid:
                text, clashes, self._unmerged[name] = mine, False, base
            merged.setlist(key, [text] if isinstance(text, str) else sorted(text))
            has_new_clash |= clashes
            if text == theirs:
                self._unchanged.add(name)
            elif clashes or name in posted.getlist("clashed"):
                self._clashed.append(name)
        self.data = merged
        return has_new_clash

    def _merged_fields(self) -> list[str]:
        """The fields that show a stored value."""
        stored = self.initial if self.is_edit else {}
        return [name for name, field in self.fields.items() if name in stored and not isinstance(field, SecretField)]

    def _field(self, name: str) -> Field:
        return cast(Field, self.fields[name])

    def _field_at(self, path: str) -> tuple[str | None, str]:
        """The field that an error's dotted path begins with, and the rest of the path without positions in lists."""
        parts = path.split(".")
        for length in range(len(parts), 0, -1):
            key = ".".join(parts[:length])
            if (name := self.error_fields.get(key, key)) in self.fields and not self[name].is_hidden:
                return name, ".".join(part for part in parts[length:] if not part.isdecimal())
        return None, ""


class Refused(Exception):
    """A posted form must be shown again with its errors, on the page at `url`."""

    def __init__(self, form: Form, url: str) -> None:
        self.form, self.url = form, url


@contextmanager
def submitting(form: Form, url: str) -> Iterator[dict[str, Any]]:
    """Gives the form's `changes` to a block that calls an action. Raises `Refused` if either has an error.

    `Forbidden` passes through, because a member whose role may not use the form has nothing to correct.
    """
    if not form.is_valid():
        raise Refused(form, url)
    try:
        yield form.changes
    except Forbidden:
        raise
    except RequestError as error:
        form.add_refusal(error)
        raise Refused(form, url) from error


@contextmanager
def tenant_locked(tenant_id: int) -> Iterator[None]:
    """Keeps anyone else from saving between the block's merge of a form and its own save."""
    with transaction.atomic():
        pubsub.lock_config(tenant_id)
        yield


def read_base(hidden: str | None, stored: Text) -> Text:
    """The text that a field was opened with. If the form doesn't say, that is taken to be what is stored now."""
    try:
        base = json.loads(hidden or "")
    except (ValueError, RecursionError):
        return stored
    if isinstance(stored, frozenset):
        return frozenset(map(str, base)) if isinstance(base, list) else stored
    return base if isinstance(base, str) else stored
