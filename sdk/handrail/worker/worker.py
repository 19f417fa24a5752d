"""`Worker`: registers tools, toolsets, models and agents, and serves them over a `Connection`."""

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
from handrail.sentences import check_tool_template
from handrail.worker.connection import Connection, OnText, Refused, ServeModel, TimedOutCall
from handrail.worker.context import Context
from handrail.worker.signature import Signature
from handrail.worker.tool_calls import ServedTool, function_invoker

if TYPE_CHECKING:
    from pydantic_ai.models import Model
    from pydantic_ai.toolsets import AbstractToolset

    from handrail.ai.served.agents import AgentSource
    from handrail.ai.served.toolsets import ServedToolset

logger = logging.getLogger("handrail.worker")

Function = TypeVar("Function", bound=Callable[..., Any])


class Worker:
    """Offers your functions to agents as tools. It can also serve pydantic-ai toolsets, models and agents.

        worker = Worker()

        @worker.tool(side_effect=False)
        def order_status(order_id: int) -> str:
            return orders.get(order_id).status

        worker.run()

    The worker connects to the server, and reconnects by itself. Register everything before it starts: afterwards,
    `tool`, `toolset`, `model` and `agent` raise `RuntimeError`.

    Args:
        url: The server's address. The default is HANDRAIL_URL, or else http://127.0.0.1:8000.
        key: A worker's or an admin's API key. The default is HANDRAIL_KEY. Both variables are read when serving starts.
        worker_id: The worker's name. A second process with the same id replaces the first. By default, each process
            has a unique id.
        concurrency: The most calls that run at once. It is also the number of threads for sync functions.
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
        describe: str | None = None,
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
        describe: str | None = None,
        timeout: float | None = None,
    ) -> Any:
        """A decorator that offers a sync or async function as a tool. The function itself is not changed.

        The signature gives the tool's schema, and the docstring describes the tool and its arguments to the model. A
        parameter of type `Context` is filled in by the worker.

        Args:
            name: The tool's name. The default is the function's name.
            description: What the model reads about the tool. The default is the docstring.
            side_effect: Whether the tool may change something. If so, a person decides about a call whose outcome is
                unknown. Pass False for a tool that only reads.
            idempotent: Whether a second call with the same `Context.idempotency_key` changes nothing more. If so, a
                call whose outcome is unknown is repeated without asking anyone.
            requires_approval: Whether a person must approve each call, even if the policy allows it.
            describe: The sentence that an approver reads, such as `Pay {amount} USD to {vendor}`. Each placeholder
                inserts an argument. A rule's own `describe` takes its place.
            timeout: The seconds after which a call is given up, with an unknown outcome. By default there is no limit.

        Raises:
            TypeError: A model couldn't call the function, for example because a parameter has no type annotation.
            ValueError: The name is invalid or already taken, the timeout is not positive, or `describe` has a
                placeholder that names no parameter.
        """

        def register(function: Function) -> Function:
            if not callable(function):
                raise TypeError(f"{function!r} is not a function. To name a tool, write @worker.tool(name=...)")
            tool_name = getattr(function, "__name__", "") if name is None else name
            if not re.fullmatch(wire.TOOL_NAME, tool_name):
                raise ValueError(f"{tool_name!r} can't name a tool. Pass a name= that matches {wire.TOOL_NAME}")
            if timeout is not None and not timeout > 0:
                raise ValueError(f"The timeout of {tool_name} must be more than 0 seconds, or None")
            try:
                signature = Signature(function)
            except TypeError as error:
                raise TypeError(f"{tool_name} can't be a tool: {error}.") from error.__cause__
            text = signature.description if description is None else description
            declared = wire.Tool(
                tool_name, text, signature.schema, side_effect, idempotent, requires_approval, describe
            )
            check_tool_template(declared)
            self._require_not_serving()
            if tool_name in self._tools:
                raise ValueError(f"The worker has two tools called {tool_name}. Pass another name=")
            self._tools[tool_name] = ServedTool(declared, function_invoker(function, signature), timeout)
            return function

        return register if function is None else register(function)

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
        """Offers the tools of a pydantic-ai toolset. They are listed once, when the worker starts.

        Args:
            toolset: The toolset. It stays open for as long as the worker serves.
            deps: The toolset's deps, or a sync or async function that makes them from each call's `Context`.
            listing_deps: If `deps` is a function, the deps to use for listing the tools.
            side_effect: As for `tool`: one value for all tools, or a dict by tool name. By default, it is true for each
                tool that is not annotated as read-only.
            idempotent: As for `tool`: one value for all tools, or a dict by tool name. By default, it is true for each
                tool that is annotated as idempotent.
            timeout: The seconds after which a call is given up, with an unknown outcome.
            on_external: Called with the context, name and arguments of each call to an external tool. That call is then
                deferred.

        Raises:
            ImportError: The `pydantic-ai` extra is not installed.
        """
        self._require_not_serving()
        with _require_pydantic_ai():
            from handrail.ai.served.toolsets import ServedToolset
        self._toolsets.append(ServedToolset(toolset, deps, listing_deps, side_effect, idempotent, timeout, on_external))

    def model(self, name: str, model: "Model | str") -> None:
        """Serves a pydantic-ai model from this process, so that the server never holds the model's API key.

        Args:
            name: The name that agents give as their `model`.
            model: A pydantic-ai model, or its name in pydantic-ai.

        Raises:
            ValueError: The name is empty or already taken, or begins with `agent:`.
            ImportError: The `pydantic-ai` extra is not installed.
        """
        self._require_not_serving()
        if not name or name.startswith(wire.SERVED_AGENT):
            raise ValueError(f"{name!r} can't name a model: it is empty, or begins with {wire.SERVED_AGENT!r}.")
        if name in self._models:
            raise ValueError(f"The worker has two models called {name}. Rename one.")
        with _require_pydantic_ai():
            from handrail.ai.models import ServedModel
        self._models[name] = ServedModel(model)

    def agent(
        self, agent: "AgentSource", *, name: str | None = None, description: str | None = None, deps: Any = None
    ) -> None:
        """Serves a pydantic-ai agent as one of the tenant's agents.

        Handrail's policies judge the agent's tool calls. Its model calls use its own keys, and not the vault.

        Args:
            agent: An agent, or a sync or async function that makes one from a `Context`, for each task of a run.
            name: The agent's name in Handrail. The default is the name of the agent or the function.
            description: What other agents read when they choose whom to launch. The default is the agent's description
                or the function's docstring.
            deps: The agent's deps, or a sync or async function that makes them from a `Context`, for each task.

        Raises:
            ValueError: The name is missing, too long or already taken.
            ImportError: The `pydantic-ai` extra is not installed.
        """
        self._require_not_serving()
        with _require_pydantic_ai():
            from handrail.ai.served.agents import ServedAgent
        served = ServedAgent(agent, name, description, deps)
        if served.name in self._agents:
            raise ValueError(f"The worker has two agents called {served.name}. Pass another name=")
        self._agents[served.name] = served.description
        self._models[wire.SERVED_AGENT + served.name] = served

    @property
    def connected(self) -> bool:
        """Whether the worker is connected to the server right now. Useful for a health check."""
        return self._connection is not None and self._connection.joined.is_set()

    def run(self) -> None:
        """Serves until SIGTERM or Ctrl-C, and then finishes the current calls. A second signal ends the process.

        Raises:
            SystemExit: The worker can't serve, for example because its key is wrong. The message says why.
        """
        if not logger.hasHandlers():
            logger.addHandler(logging.StreamHandler())
            logger.setLevel(logging.INFO)
        try:
            with _on_first_signal(self.drain):
                asyncio.run(self.serve())
        except Refused as error:
            raise SystemExit(f"The worker can't serve: {error}") from None

    async def serve(self) -> None:
        """Serves in your own event loop, until `drain` is called and the current calls have finished.

        Raises:
            Refused: The worker can't serve, and trying again would not help.
        """
        self._require_not_serving()
        try:
            address = Address.find(self._url, self._key)
        except ValueError as error:
            raise Refused(str(error)) from None
        self._loop = asyncio.get_running_loop()
        # A function that keeps running after its timeout keeps its thread, so such functions can't pile up.
        threads = ThreadPoolExecutor(self._concurrency, "handrail-tool")
        try:
            async with contextlib.AsyncExitStack() as toolsets:
                await self._serve(address, await self._open_toolsets(toolsets), threads)
                await asyncio.to_thread(threads.shutdown)
        finally:
            threads.shutdown(wait=False, cancel_futures=True)
            self._loop, self._connection, self._draining = None, None, False

    def drain(self) -> None:
        """Stops taking new calls. `run` or `serve` returns once the server has stored the results of the current ones.

        This method returns at once, and is safe to call from any thread.
        """
        self._draining = True
        if (loop := self._loop) and (connection := self._connection):
            loop.call_soon_threadsafe(logger.info, "Finishing the calls in hand")
            loop.call_soon_threadsafe(connection.drain)

    async def _open_toolsets(self, stack: contextlib.AsyncExitStack) -> dict[str, ServedTool]:
        """Returns all the worker's tools, including those of its toolsets, which stay open until `stack` closes."""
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
            from handrail.worker.registration import register_agents  # Only agents need the HTTP client.

            await register_agents(address, self._agents, should_stop=lambda: self._draining)
        # The id has a random part, because containers can share a host name and a process id. It is chosen only now,
        # so that processes which were forked after the Worker was made get different ids.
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
def _require_pydantic_ai() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ImportError(
            "Toolsets, models and agents need the extra: pip install 'handrail-sdk[pydantic-ai]'"
        ) from error


@contextlib.contextmanager
def _on_first_signal(callback: Callable[[], None]) -> Iterator[None]:
    """Calls `callback` on the first SIGINT or SIGTERM. A second signal ends the process at once."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()

    def handle(*_: object) -> None:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
        callback()

    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
