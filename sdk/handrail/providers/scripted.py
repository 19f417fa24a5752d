"""The schema of the script for a `scripted` model, which gives prepared answers and calls no provider.

A script is a list of scenes. The manual's reference on models has examples.
"""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, model_validator


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True)


class Call(_Strict):
    name: Annotated[str, Field(min_length=1, max_length=200)]
    arguments: dict[str, Any] | str = {}
    """A string is passed on unchanged, to simulate a model that writes broken JSON."""


class Error(_Strict):
    """An HTTP error, as a provider would return it."""

    status: Annotated[int, Field(ge=400, le=599)]
    message: str = "The script fails here."


class Step(_Strict):
    """One turn of the model. In `say` and in string arguments, placeholders such as `{input}` are filled in."""

    say: str | None = None
    calls: list[Call] = []
    delay: Annotated[float, Field(ge=0, le=3600)] = 0
    """How many seconds the turn takes."""
    error: Error | None = None

    @model_validator(mode="after")
    def _does_something(self) -> "Step":
        if not (self.say or self.calls or self.error):
            raise ValueError("a step needs say, calls or error")
        if self.calls and self.error:
            raise ValueError("a step that ends in an error can't make calls")
        return self


class Scene(_Strict):
    agent: str | None = None
    when: str | None = None
    """Text that the run's input must contain. Case is ignored."""
    steps: Annotated[list[Step], Field(min_length=1)]

    def fits(self, agent: str, run_input: str) -> bool:
        return self.agent in (None, agent) and (self.when or "").casefold() in run_input.casefold()
