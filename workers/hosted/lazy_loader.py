"""Imports and the system's authorities take seconds, for which the event loop must not stand still."""

import asyncio
import importlib
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from handrail_server.workers.hosted.address_guard import Guard, check_address
from handrail_server.workers.hosted.config import NetworkConfig

if TYPE_CHECKING:
    from handrail_server.workers.hosted.outbound import Outbound


class LazyLoader:
    def __init__(self, network: NetworkConfig) -> None:
        self.thread = ThreadPoolExecutor(1)  # Only one, because two that import the same packages can deadlock.
        self._network = network
        self._loaded: dict[str, Outbound] = {}
        self._outbounds: dict[Guard, Outbound] = {}
        """One for each guard, because an open connection is not checked again."""

    async def load(self, module: str, guard: Guard = check_address) -> "Outbound":
        """Import a module of `workers.hosted`, and give the connections that it is to use. Raises BadSetting."""
        if outbound := self._loaded.get(module):
            return outbound
        return await asyncio.get_running_loop().run_in_executor(self.thread, self.load_now, module, guard)

    def load_now(self, module: str, guard: Guard = check_address) -> "Outbound":
        """The same, for a caller that is already on `thread`."""
        from handrail_server.workers.hosted.outbound import Outbound

        importlib.import_module(f"handrail_server.workers.hosted.{module}")
        if guard not in self._outbounds:
            self._outbounds[guard] = Outbound(self._network, guard)
        return self._loaded.setdefault(module, self._outbounds[guard])

    async def aclose(self) -> None:
        self.thread.shutdown(wait=False)
        for outbound in list(self._outbounds.values()):
            await outbound.aclose()
