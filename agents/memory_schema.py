"""The bounds of a memory, whether a model or a person writes it."""

from typing import Annotated

from pydantic import Field, StringConstraints

from tenants.strict import Strict

TITLE_CHARS = 200
BODY_CHARS = 4000
TAG_CHARS = 50
MAX_TAGS = 10


class WrittenMemory(Strict):
    title: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=TITLE_CHARS)]
    body: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=BODY_CHARS)]
    tags: Annotated[
        list[Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=TAG_CHARS)]],
        Field(max_length=MAX_TAGS),
    ] = []
