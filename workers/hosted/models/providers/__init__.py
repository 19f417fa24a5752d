"""A module for each provider, imported only when a task needs it."""

from typing import Protocol

import httpx2
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from handrail.wire import Endpoint


class Provider(Protocol):
    def build(self, endpoint: Endpoint, settings: ModelSettings, http: httpx2.AsyncClient) -> Model:
        """A model that sends only through `http`, to an explicit URL, with no retry and no deadline of its own."""
