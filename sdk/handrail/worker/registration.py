"""Making the agents that a worker serves known to its tenant, before it joins."""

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
    async def keep(self, name: str, description: str | None) -> None:
        try:
            await self._do(self._routes.keep_served_agent(name, SERVED_AGENT + name, description))
        except Invalid:  # A twin that started at the same moment may have just created it.
            await self._do(self._routes.keep_served_agent(name, SERVED_AGENT + name, description))


async def register_agents(
    address: Address, descriptions: Mapping[str, str | None], given_up: Callable[[], bool]
) -> None:
    """Waits for a server that isn't up yet, as the socket does."""
    warned = False
    async with _Registrar(address.url, address.key, retry_for=0) as registrar:
        for name, description in descriptions.items():
            while not given_up():
                try:
                    await registrar.keep(name, description)
                    break
                except Unavailable as error:
                    if not warned:
                        logger.warning("No connection to Handrail (%s); trying again", error)
                    warned = True
                    await asyncio.sleep(MAX_BACKOFF_SECONDS / 2)
                except HandrailError as error:
                    raise Refused(f"the agent {name!r} can't be registered: {error}") from None
