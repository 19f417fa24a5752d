"""Schemas that are hard in some way, for the tests of several parts."""

from functools import reduce

NESTED = reduce(lambda inner, _: {"allOf": [inner], "unevaluatedProperties": False}, range(24), {})
"""The time to check an object against it more than doubles with each level."""
NESTED_IN_A_FIELD = {"type": "object", "properties": {"value": NESTED}}
"""An empty object passes it at once, so it can be saved."""

ZODS_EMAIL = r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
INVITATION = {
    "type": "object",
    "properties": {
        "to": {"type": "string", "pattern": ZODS_EMAIL},
        "at": {"type": "array", "items": [{"type": "number"}, {"type": "string"}], "additionalItems": False},
    },
}
"""A look-ahead, and a tuple in the form of draft 7."""
