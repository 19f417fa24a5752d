"""Finding a worker's own provider keys, which providers may repeat in the errors and replies that the server stores."""

import re
from collections.abc import Iterator

from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

_SHORTEST = 6
"""A shorter key is a local server's placeholder, such as `none`, and is also an ordinary word."""
_LIKE_A_KEY = re.compile(r"\b(?:sk-|gsk_|xai-|hf_|AIza|(?<=Bearer ))[\w*.~+/=-]{15,}[\w=]")


def keys_in(error: str, model: object) -> list[str]:
    """Not every provider's client shows its key, so whatever has a usual shape counts too."""
    return [*keys_of(model), *dict.fromkeys(_LIKE_A_KEY.findall(error))]


def keys_of(model: object) -> Iterator[str]:
    if isinstance(model, FallbackModel):
        for each in model.models:
            yield from keys_of(each)
    elif isinstance(model, WrapperModel):
        yield from keys_of(model.wrapped)
    else:
        client = getattr(model, "client", None)
        client = getattr(client, "_api_client", client)  # Where Google's library keeps it.
        for name in ("api_key", "auth_token"):
            if isinstance(key := getattr(client, name, None), str) and len(key) >= _SHORTEST:
                yield key
