"""Imports heavy modules and builds connection pools on first use, on a background thread.

Both can take seconds (building a pool loads the system's CA certificates), and must not block the event loop.
"""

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
        self.thread = ThreadPoolExecutor(1)  # Two threads that import the same packages can deadlock.
        self._network = network
        self._loaded: dict[str, Outbound] = {}
        self._outbounds: dict[Guard, Outbound] = {}
        """Each guard has its own pool, because a connection is checked only when it is opened."""

    async def load(self, module: str, guard: Guard = check_address) -> "Outbound":
        """Import `module`, a dotted name below this package, and return the connections that it should use.

        After this, an `import` of the module on the event loop is instant. Raises `BadSetting`.
        """
        if outbound := self._loaded.get(module):
            return outbound
        return await asyncio.get_running_loop().run_in_executor(self.thread, self.load_now, module, guard)

    def load_now(self, module: str, guard: Guard = check_address) -> "Outbound":
        """Like `load`, for a caller that is already running on `self.thread`."""
        from handrail_server.workers.hosted.outbound import Outbound

        importlib.import_module(f"handrail_server.workers.hosted.{module}")
        if guard not in self._outbounds:
            self._outbounds[guard] = Outbound(self._network, guard)
        return self._loaded.setdefault(module, self._outbounds[guard])

    async def aclose(self) -> None:
        self.thread.shutdown(wait=False)
        for outbound in list(self._outbounds.values()):
            await outbound.aclose()
