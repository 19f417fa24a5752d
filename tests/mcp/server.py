"""A real MCP server on loopback, made with the `mcp` package. A test sets its tools, and how it misbehaves."""

import asyncio
import contextlib
import inspect
import socket
import threading

import uvicorn
from mcp import types
from mcp.server.lowlevel import Server
from starlette.datastructures import Headers
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse

from tests.support.waiting import until

PAGE = 2


class Remote:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}/mcp"
        # One answers with event streams, the other with plain JSON.
        self.apps = {as_json: self._app(as_json) for as_json in (False, True)}
        self.reset()

    def reset(self):
        self.tools, self.calls, self.headers = {}, [], []
        self.demands = None
        """A header and its value, without which it answers 401."""
        self.legacy = False
        """It knows only the protocol's older versions, which have sessions."""
        self.cursors = {}
        """What it sends in place of a usual cursor, which is the next tool's position, or None at the end."""
        self.dropped_header = None
        """One that a proxy in front of it doesn't pass on."""
        self.rewrite = None
        """Bytes and their replacement, for replies that the package would refuse to send."""
        self.fails_calls_with = None
        """An HTTP status that a proxy gives in place of a call's result, in the current protocol."""
        self.forgotten = {}
        """The status with which it answers for each of these sessions, as after a restart."""
        self.call_sessions, self.listening_sessions, self.ended_sessions = [], [], []
        self.context = None
        """That of the latest call."""

    def offer(self, name, answer="Done", schema=None, fields=None, **hints):
        """`answer` is text, the fields of a result, or a function from the arguments to either."""
        tool = {"name": name, "description": f"Does {name}.", "inputSchema": schema or {"type": "object"}}
        self.tools[name] = types.Tool.model_validate({**tool, "annotations": hints, **(fields or {})}), answer

    def offer_browser(self):
        """Two tools that share what is open in a session."""
        self.legacy, pages = True, {}

        def open_page(arguments):
            pages[self.call_sessions[-1]] = arguments["url"]
            return "Opened"

        self.offer("open", open_page)
        self.offer("read", lambda _: pages.get(self.call_sessions[-1], "A blank page"), readOnlyHint=True)

    def hang_up(self):
        for connection in list(self.uvicorn.server_state.connections):
            connection.transport.abort()

    def _app(self, as_json):
        server = Server("test", on_list_tools=self._list, on_call_tool=self._call)
        return server.streamable_http_app(json_response=as_json)

    async def _list(self, _context, params):
        cursor = params and params.cursor
        start = int(next((usual for usual, own in self.cursors.items() if own == cursor), cursor) or 0)
        tools = [tool for tool, _ in self.tools.values()]
        more = str(start + PAGE) if start + PAGE < len(tools) else None
        return types.ListToolsResult(tools=tools[start : start + PAGE], next_cursor=self.cursors.get(more, more))

    async def _call(self, context, params):
        self.calls.append(params)
        self.call_sessions.append(context.request.headers.get("mcp-session-id"))
        self.context = context
        answer = self.tools[params.name][1]
        answer = answer(params.arguments) if callable(answer) else answer
        answer = await answer if inspect.isawaitable(answer) else answer
        fields = {"content": [{"type": "text", "text": answer}]} if isinstance(answer, str) else answer
        return types.CallToolResult.model_validate({"content": [], **fields})

    async def __call__(self, scope, receive, send):
        if scope["type"] == "lifespan":
            self.loop = asyncio.get_running_loop()
            async with contextlib.AsyncExitStack() as stack:
                for app in self.apps.values():
                    await stack.enter_async_context(app.router.lifespan_context(app))
                await receive()
                await send({"type": "lifespan.startup.complete"})
                await receive()
            return await send({"type": "lifespan.shutdown.complete"})
        scope["headers"] = [pair for pair in scope["headers"] if pair[0].decode() != self.dropped_header]
        self.headers.append(headers := Headers(scope=scope))
        app = self.apps[bool(self.rewrite)]
        session = headers.get("mcp-session-id")
        if scope["method"] == "GET":
            self.listening_sessions.append(session)
        if scope["method"] == "DELETE":
            self.ended_sessions.append(session)
        if session in self.forgotten:
            error = {"code": -32000, "message": "Bad Request: No valid session ID provided"}
            app = JSONResponse({"jsonrpc": "2.0", "error": error, "id": None}, self.forgotten[session])
        elif self.fails_calls_with and headers.get("mcp-method") == "tools/call":
            app = PlainTextResponse("Bad gateway", self.fails_calls_with)
        elif scope["path"] == "/moved":
            app = RedirectResponse(self.url)
        elif self.demands and headers.get(self.demands[0]) != self.demands[1]:
            app = PlainTextResponse(f"Wrong: {headers}", 401)
        elif self.legacy and headers.get("mcp-method") == "server/discover":
            app = PlainTextResponse("No session", 400)

        async def rewritten(message):
            if "headers" in message:
                message["headers"] = [pair for pair in message["headers"] if pair[0] != b"content-length"]
            await send(message | {"body": message["body"].replace(*self.rewrite)} if "body" in message else message)

        return await app(scope, receive, rewritten if self.rewrite else send)


@contextlib.contextmanager
def running_remote():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        remote = Remote(listener.getsockname()[1])
        config = uvicorn.Config(remote, log_config=None, ws="none", loop="asyncio", timeout_graceful_shutdown=1)
        remote.uvicorn = server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        until(lambda: server.started)
        yield remote
        server.should_exit = True
        thread.join(10)
