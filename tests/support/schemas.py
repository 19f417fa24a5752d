"""JSON schemas that are slow or awkward to check, which tests of several parts use."""

from functools import reduce

NESTED = reduce(lambda inner, _: {"allOf": [inner], "unevaluatedProperties": False}, range(24), {})
"""A schema whose check takes more than twice as long with each level of nesting."""
NESTED_IN_A_FIELD = {"type": "object", "properties": {"value": NESTED}}
"""An empty object passes this one at once, so it can be saved."""

ZODS_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
INVITATION = {
    "type": "object",
    "properties": {
        "to": {"type": "string", "pattern": ZODS_EMAIL},
        "at": {"type": "array", "items": [{"type": "number"}, {"type": "string"}], "additionalItems": False},
    },
}
"""A schema with a look-ahead in a pattern, and a tuple in draft 7's form."""
