"""A process that offers its functions to a tenant's agents.

JOINED: Stopping gently on SIGTERM or Ctrl-C.
"""

import asyncio
import contextlib
import logging
import os
import re
import secrets
import signal
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar, overload

from handrail import wire
from handrail.address import Address
from handrail.worker.connection import Connection, OnText, Refused, ServeModel, TimedOutCall
from handrail.worker.context import Context
from handrail.worker.signature import Signature
from handrail.worker.tool_calls import ServedTool, invoker

if TYPE_CHECKING:
    from pydantic_ai.models import Model
    from pydantic_ai.toolsets import AbstractToolset

    from handrail.ai.agents import AgentSource
    from handrail.ai.toolsets import ServedToolset

logger = logging.getLogger("handrail.worker")

Function = TypeVar("Function", bound=Callable[..., Any])


class Worker:
    """`url` and `key` default to HANDRAIL_URL and HANDRAIL_KEY, which are read when it starts to serve.

    `concurrency` bounds the calls in hand, and the threads for sync functions. A second process with the same
    `worker_id` replaces the first, so by default each has its own.
    """

    def __init__(
        self, url: str | None = None, key: str | None = None, worker_id: str | None = None, concurrency: int = 16
    ) -> None:
        if concurrency < 1:
            raise ValueError(f"concurrency must be at least 1, not {concurrency}")
        self._url, self._key, self._worker_id, self._concurrency = url, key, worker_id, concurrency
        self._tools: dict[str, ServedTool] = {}
        self._toolsets: list[ServedToolset] = []
        self._models: dict[str, ServeModel] = {}
        self._agents: dict[str, str | None] = {}
        self._loop: asyncio.AbstractEventLoop | None = None
        self._connection: Connection | None = None
        self._draining = False

    @overload
    def tool(self, function: Function, /) -> Function: ...

    @overload
    def tool(
        self,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        side_effect: bool = True,
        idempotent: bool = False,
        requires_approval: bool = False,
        timeout: float | None = None,
    ) -> Callable[[Function], Function]: ...

    def tool(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        name: str | None = None,
        description: str | None = None,
        side_effect: bool = True,
        idempotent: bool = False,
        requires_approval: bool = False,
        timeout: float | None = None,
    ) -> Any:
        """Offer a sync or async function, which stays as it is. Its signature and docstring describe it to the model.

        Args:
            name: In place of the function's.
            description: In place of the docstring's.
            side_effect: It may change something, so a call whose outcome is unknown waits for a person. Pass False
                for a tool that only reads.
            idempotent: Such a call may go out again unasked, with the same `Context.idempotency_key`.
            requires_approval: A person approves each call first, whatever the policy allows.
            timeout: Seconds after which the call is given up, with its outcome unknown.
        """

        def offer(function: Function) -> Function:
            if not callable(function):
                raise TypeError(f"{function!r} is not a function. To name a tool, write @worker.tool(name=...)")
            chosen = getattr(function, "__name__", "") if name is None else name
            if not re.fullmatch(wire.TOOL_NAME, chosen):
                raise ValueError(f"{chosen!r} can't name a tool. Pass a name= that matches {wire.TOOL_NAME}")
            if timeout is not None and not timeout > 0:
                raise ValueError(f"The timeout of {chosen} must be more than 0 seconds, or None")
            try:
                signature = Signature(function)
            except TypeError as error:
                raise TypeError(f"{chosen} can't be a tool: {error}.") from error.__cause__
            text = signature.description if description is None else description
            declared = wire.Tool(chosen, text, signature.schema, side_effect, idempotent, requires_approval)
            self._require_not_serving()
            if chosen in self._tools:
                raise ValueError(f"The worker has two tools called {chosen}. Pass another name=")
            self._tools[chosen] = ServedTool(declared, invoker(function, signature), timeout)
            return function

        return offer if function is None else offer(function)

    def toolset(
        self,
        toolset: "AbstractToolset[Any]",
        *,
        deps: Any = None,
        listing_deps: Any = None,
        side_effect: bool | Mapping[str, bool] | None = None,
        idempotent: bool | Mapping[str, bool] | None = None,
        timeout: float | None = None,
        on_external: Callable[[Context, str, dict[str, Any]], object] | None = None,
    ) -> None:
        """Offer the tools that a pydantic-ai toolset has when the worker starts.

        Args:
            deps: Its deps, or a sync or async function that makes them from each call's `Context`.
            listing_deps: With such a function, the deps with which the tools are listed at the start.
            side_effect: For all its tools, or by name. By default, each that isn't annotated as read-only.
            idempotent: For all its tools, or by name. By default, each that is annotated so.
            timeout: Seconds after which a call is given up, with its outcome unknown.
            on_external: Told the context, name and arguments of a call to an external tool, which is then deferred.
        """
        self._require_not_serving()
        with _needing_pydantic_ai():
            from handrail.ai.toolsets import ServedToolset
        self._toolsets.append(ServedToolset(toolset, deps, listing_deps, side_effect, idempotent, timeout, on_external))

    def model(self, name: str, model: "Model | str") -> None:
        """Serve a pydantic-ai model to the agents whose `model` is `name`. The server never holds its key."""
        self._require_not_serving()
        if not name or name.startswith(wire.SERVED_AGENT):
            raise ValueError(f"{name!r} can't name a model: it is empty, or begins as a served agent's does.")
        if name in self._models:
            raise ValueError(f"The worker has two models called {name}. Rename one.")
        with _needing_pydantic_ai():
            from handrail.ai.models import ServedModel
        self._models[name] = ServedModel(model)

    def agent(
        self, agent: "AgentSource", *, name: str | None = None, description: str | None = None, deps: Any = None
    ) -> None:
        """Serve a pydantic-ai agent as one of the tenant's. Its own calls are outside Handrail's rules and vault.

        Args:
            agent: An agent, or a sync or async function that makes one from each run's `Context`.
            name: In place of the agent's or the function's.
            description: What those who may launch it read, in place of the agent's or the function's docstring.
            deps: Its deps, or a sync or async function that makes them from each run's `Context`.
        """
        self._require_not_serving()
        with _needing_pydantic_ai():
            from handrail.ai.agents import ServedAgent
        served = ServedAgent(agent, name, description, deps)
        if served.name in self._agents:
            raise ValueError(f"The worker has two agents called {served.name}. Pass another name=")
        self._agents[served.name] = served.description
        self._models[wire.SERVED_AGENT + served.name] = served

    @property
    def connected(self) -> bool:
        """Whether the server has this worker now, as a health check would want to know."""
        return self._connection is not None and self._connection.joined.is_set()

    def run(self) -> None:
        """Serve until SIGTERM or Ctrl-C, then finish the calls in hand. A second signal ends the process at once."""
        if not logger.hasHandlers():
            logger.addHandler(logging.StreamHandler())
            logger.setLevel(logging.INFO)
        try:
            with on_first_signal(self.drain):
                asyncio.run(self.serve())
        except Refused as refusal:
            raise SystemExit(f"The worker can't serve: {refusal}") from None

    async def serve(self) -> None:
        """Serve in the running loop until `drain` has finished. Raises `Refused` if trying again wouldn't help."""
        self._require_not_serving()
        try:
            address = Address.find(self._url, self._key)
        except ValueError as error:
            raise Refused(str(error)) from None
        self._loop = asyncio.get_running_loop()
        # A function that outlives its call keeps its thread, so no number of timeouts can pile more of them up.
        threads = ThreadPoolExecutor(self._concurrency, "handrail-tool")
        try:
            async with contextlib.AsyncExitStack() as toolsets:
                await self._serve(address, await self._open(toolsets), threads)
                await asyncio.to_thread(threads.shutdown)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            self._loop, self._connection, self._draining = None, None, False

    def drain(self) -> None:
        """Take no new calls, and let `run` or `serve` return once those in hand are stored. Any thread may call it."""
        self._draining = True
        if (loop := self._loop) and (connection := self._connection):
            loop.call_soon_threadsafe(logger.info, "Finishing the calls in hand")
            loop.call_soon_threadsafe(connection.drain)

    async def _open(self, stack: contextlib.AsyncExitStack) -> dict[str, ServedTool]:
        tools = dict(self._tools)
        for toolset in self._toolsets:
            for tool in await toolset.open(stack):
                if tools.setdefault(tool.declared.name, tool) is not tool:
                    raise Refused(f"it has two tools called {tool.declared.name}. Give a toolset a prefix")
        return tools

    async def _serve_model(self, task: wire.ModelTask, on_text: OnText) -> wire.ModelReply | wire.Failure:
        return await self._models[task.model](task, on_text)

    async def _serve(self, address: Address, tools: dict[str, ServedTool], threads: ThreadPoolExecutor) -> None:
        async def serve_tool(task: wire.ToolTask) -> wire.ToolOutcome | TimedOutCall:
            return await tools[task.tool_name].serve(task, threads)

        async def announce() -> None:
            await connection.joined.wait()
            logger.info("Serving %s to %s as %s", ", ".join([*tools, *self._models]), address.url, worker_id)

        if not tools and not self._models:
            raise Refused("it has nothing to offer. Put @worker.tool on a function first")
        if self._agents:
            from handrail.worker.registration import register_agents  # Other workers need no HTTP.

            await register_agents(address, self._agents, given_up=lambda: self._draining)
        # Containers share host names and process ids, and a fork shares whatever was chosen before it.
        worker_id = self._worker_id or f"{socket.gethostname()[:100]}-{os.getpid()}-{secrets.token_hex(3)}"
        self._connection = connection = Connection(
            address.url,
            address.key,
            worker_id=worker_id,
            tools=[tool.declared for tool in tools.values()],
            models=list(self._models),
            serve_tool=serve_tool if tools else None,
            serve_model=self._serve_model if self._models else None,
            concurrency=self._concurrency,
        )
        if self._draining:
            return
        announcement = asyncio.create_task(announce())
        try:
            await connection.run()
        finally:
            announcement.cancel()

    def _require_not_serving(self) -> None:
        if self._loop:
            raise RuntimeError("The worker is serving already, and has told the server what it offers.")


@contextlib.contextmanager
def _needing_pydantic_ai() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            "Toolsets, models and agents need the extra: pip install 'handrail-sdk[pydantic-ai]'"
        ) from error


@contextlib.contextmanager
def on_first_signal(act: Callable[[], None]) -> Iterator[None]:
    """The second is left to the system, which ends the process whatever its threads are doing."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()

    def handle(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        act()

    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
