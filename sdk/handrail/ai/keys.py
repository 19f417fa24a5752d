"""Keeping a worker's own provider keys out of the errors that the server stores, since providers echo them."""

import re
from collections.abc import Iterator

from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

_MARK = "[redacted]"
_SHORTEST = 6
"""A shorter key is a local server's placeholder, such as `none`, and is also an ordinary word."""
_LIKE_A_KEY = re.compile(r"\b(?:sk-|gsk_|xai-|hf_|AIza|(?<=Bearer ))[\w*.~+/=-]{15,}[\w=]")


def without_keys(text: str, model: object) -> str:
    """Not every provider's client shows its key, so the usual shapes go too."""
    for key in sorted(_keys_of(model), key=len, reverse=True):
        text = text.replace(key, _MARK)
    return _LIKE_A_KEY.sub(_MARK, text)


def _keys_of(model: object) -> Iterator[str]:
    if isinstance(model, FallbackModel):
        for each in model.models:
            yield from _keys_of(each)
    elif isinstance(model, WrapperModel):
        yield from _keys_of(model.wrapped)
    elif isinstance(key := getattr(getattr(model, "client", None), "api_key", None), str) and len(key) >= _SHORTEST:
        yield key
