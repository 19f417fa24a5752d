"""Checking a value with jsonschema-rs. Nothing here is bounded in time: `agents.schemas` decides where it may run."""

import itertools
import re
from typing import Any

import jsonschema_rs

from handrail.schemas import upgrade
from handrail.wire import to_json
from handrail_server.agents.schema_effort import is_quick_to_explain

_MAX_FAULTS = 5
_UNEXPLAINED = "the value doesn't fit the schema, and the two are too large or too deeply nested to say where"
_OLD_DRAFT = re.compile(r"https?://json-schema\.org/(draft-0[467]|draft/2019-09)/schema#?")
_NEW_KEYWORD = re.compile(r'"(prefixItems|dependentRequired|dependentSchemas|\$anchor)":')
_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=2**62)
"""The library takes a pattern that reaches this limit as not matching, which under `not` would let the value pass."""


class CompiledSchema:
    def __init__(self, schema: dict[str, Any]) -> None:
        """Raises ValueError for a broken schema. It loads nothing remote."""
        self._schema = upgrade(schema)
        old_draft = _OLD_DRAFT.fullmatch(str(schema.get("$schema")))
        draft = old_draft[1] if old_draft else ""
        # Drafts 6 and 7 have rules of their own, which hold unless the schema now uses a keyword that they lack.
        if draft in ("draft-04", "draft/2019-09") or (draft and _NEW_KEYWORD.search(to_json(self._schema))):
            del self._schema["$schema"]
        checks_formats = True if draft.startswith("draft-") else None
        try:
            self._validator = jsonschema_rs.validator_for(
                self._schema, validate_formats=checks_formats, pattern_options=_PATTERNS, offline=True
            )
        except (jsonschema_rs.ValidationError, jsonschema_rs.ReferencingError) as error:
            raise ValueError(_shortened(error.message)) from None

    def faults(self, value: Any) -> str | None:
        """What is wrong with the value, field by field, or None."""
        if self._validator.is_valid(value):
            return None
        if not is_quick_to_explain(self._schema, value):
            return _UNEXPLAINED
        faults = []
        for error in itertools.islice(self._validator.iter_errors(value), _MAX_FAULTS):
            path, message = ".".join(map(str, error.instance_path)), _shortened(error.message)
            faults.append(f"{path}: {message}" if path else message)
        return "; ".join(faults)


def _shortened(message: str) -> str:
    return message if len(message) <= 300 else f"{message[:100]}…{message[-200:]}"
