"""One adapter module for each model provider, imported only when a task needs it.

`handrail.providers` lists the providers, and names the adapter of each.
"""

from typing import Protocol

import httpx2
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from handrail.wire import Endpoint


class Adapter(Protocol):
    """What an adapter module must define."""

    def build(self, endpoint: Endpoint, settings: ModelSettings, http: httpx2.AsyncClient) -> Model:
        """Build a model that sends only through `http`, to an explicit URL, with no retries or timeout of its own."""
