"""Creates a worker's served agents in the tenant, over REST, before the worker connects."""

import asyncio
import logging
from collections.abc import Callable, Mapping

from handrail.address import Address
from handrail.client.async_client import AsyncClient
from handrail.client.errors import HandrailError, Invalid, Unavailable
from handrail.wire import SERVED_AGENT
from handrail.worker.connection import MAX_BACKOFF_SECONDS, Refused

logger = logging.getLogger("handrail.worker")


class _Registrar(AsyncClient):
    async def register(self, name: str, description: str | None) -> None:
        try:
            await self._run_plan(self._routes.register_served_agent(name, SERVED_AGENT + name, description))
        except Invalid:  # Another process of this worker may have created the agent at the same moment.
            await self._run_plan(self._routes.register_served_agent(name, SERVED_AGENT + name, description))


async def register_agents(
    address: Address, descriptions: Mapping[str, str | None], should_stop: Callable[[], bool]
) -> None:
    """Registers each agent with its description. If the server is down, this retries until `should_stop` is true."""
    warned = False
    async with _Registrar(address.url, address.key, retry_for=0) as registrar:
        for name, description in descriptions.items():
            while not should_stop():
                try:
                    await registrar.register(name, description)
                    break
                except Unavailable as error:
                    if not warned:
                        logger.warning("No connection to Handrail (%s); trying again", error)
                    warned = True
                    await asyncio.sleep(MAX_BACKOFF_SECONDS / 2)
                except HandrailError as error:
                    raise Refused(f"the agent {name!r} can't be registered: {error}") from None
