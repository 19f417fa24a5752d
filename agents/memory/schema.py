"""The bounds of a memory, whether a model or a person writes it."""

from typing import Annotated

from pydantic import AfterValidator, Field

from handrail_server.tenants.base.schemas import StrictSchema

TITLE_CHARS = 200
BODY_CHARS = 4000
TAG_CHARS = 50
MAX_TAGS = 10


def _text(most: int, must: str = "must") -> AfterValidator:
    def checked(text: str) -> str:
        if not 1 <= len(text := text.strip()) <= most:
            raise ValueError(f"{must} have 1 to {most:,} characters, not {len(text):,}")
        return text

    return AfterValidator(checked)


class WrittenMemory(StrictSchema):
    title: Annotated[str, _text(TITLE_CHARS)]
    body: Annotated[str, _text(BODY_CHARS)]
    tags: Annotated[list[Annotated[str, _text(TAG_CHARS, "each tag must")]], Field(max_length=MAX_TAGS)] = []
