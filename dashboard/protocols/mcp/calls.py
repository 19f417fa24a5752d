"""Answers `tools/call`: starts, joins or looks up a direct call, and waits a moment for its result.

The call is stored before the wait begins, and goes on whatever happens to the request. Its result counts as fetched
only at the last moment, because from then on the same request would repeat the side effect.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from django.db import Error, close_old_connections
from django.http import HttpResponse

from handrail.tracing import TraceParent
from handrail_server.dashboard.live.run_follower import RunFollower, version_for
from handrail_server.dashboard.protocols.mcp import presenters
from handrail_server.dashboard.protocols.mcp.jsonrpc import INVALID_PARAMS, RpcError
from handrail_server.runs.actions import direct_calls as actions
from handrail_server.runs.background import run_in_thread
from handrail_server.runs.queries import access
from handrail_server.runs.queries import direct_calls as queries
from handrail_server.runs.queries.access import RunHead
from handrail_server.tenants.base.errors import NotFound, TooLarge
from handrail_server.tenants.keys import authentication
from handrail_server.tenants.keys.authentication import BearerToken
from handrail_server.tenants.roles import Actor

logger = logging.getLogger(__name__)

WAIT_SECONDS = 3.0
"""How long a request waits for a result. The OpenAI Agents SDK gives up after 5 s."""
LATE_SECONDS = 4.5
"""After this long the client may have given up, without closing its connection."""

_threads = ThreadPoolExecutor(2, "mcp")


@dataclass(frozen=True)
class OpenCall:
    actor: Actor
    id: str
    run: RunHead
    how: Literal["started", "joined", "looked_up"]


def begin(
    actor: Actor, name: str, arguments: dict[str, Any], user: str | None, trace: TraceParent | None
) -> OpenCall | dict[str, Any]:
    """Returns the call to wait for, or else a tool error that the client's model can act on."""
    if name == presenters.STATUS_TOOL:
        if not isinstance(id := arguments.get("call_id"), str):
            return presenters.tool_error("`call_id` must be the id from the reply that said that a call is pending.")
        try:
            stored = queries.get_call(actor, id, user)
        except NotFound as error:
            return presenters.tool_error(error.message)
        return OpenCall(actor, id, access.get_run_head(actor.tenant, stored.run_id), "looked_up")
    try:
        started = actions.call_tool(actor, name, arguments, user, trace)
    except NotFound as error:
        raise RpcError(INVALID_PARAMS, error.message) from None
    except TooLarge as error:
        return presenters.tool_error(error.message)
    run = access.get_run_head(actor.tenant, started.run_id)
    return OpenCall(actor, started.id, run, "joined" if started.has_joined else "started")


async def deliver(
    call: OpenCall, key: BearerToken, began: float, respond: Callable[[dict[str, Any]], HttpResponse]
) -> HttpResponse:
    """The response with the call's result, or with "pending". `began` is the request's `time.monotonic`."""
    if not call.run.has_ended:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(began + WAIT_SECONDS - time.monotonic()):
                await _wait(call, key)

    def read() -> tuple[queries.CallOutcome, HttpResponse]:
        outcome = queries.read_outcome(call.actor, call.run.id)
        is_old = call.how == "joined" and call.run.has_ended
        return outcome, respond(presenters.call_result(call.actor, call.id, outcome, is_old=is_old))

    outcome, response = await run_in_thread(read, _threads)
    if outcome.result is None:
        return response
    # A client that has the call's id can ask for the result again. One that has not would repeat the call.
    if call.how != "looked_up" and time.monotonic() > began + LATE_SECONDS:
        return respond(presenters.pending(call.actor, call.id, outcome))
    await _mark_fetched(call.id)
    return response


async def _wait(call: OpenCall, key: BearerToken) -> None:
    """Returns when the run ends. A new call that needs a person is reported at once, but a poll takes its time."""
    authenticate = partial(authentication.authenticate, or_bound=True)
    follower = RunFollower(key, call.run, config_version=version_for(call.actor), authenticate=authenticate)
    async with contextlib.aclosing(follower.follow()) as updates:
        async for update in updates:
            if update.open_asks and call.how == "started":
                return


async def _mark_fetched(id: str) -> None:
    """Takes the mark back if the client leaves meanwhile."""
    marking = _threads.submit(_logging_errors, actions.mark_fetched, id)
    try:
        await asyncio.wrap_future(marking)
    except asyncio.CancelledError:

        def undo(_: object) -> None:
            if not marking.cancelled() and marking.result():
                _threads.submit(_logging_errors, actions.unmark_fetched, id)

        marking.add_done_callback(undo)
        raise


def _logging_errors(change: Callable[[str], bool | None], id: str) -> bool | None:
    """The result is sent even if this fails. The mark may have been stored, and a retry would then repeat the call."""
    try:
        return change(id)
    except Error as error:
        logger.warning("Could not store whether the result of %s was fetched: %s", id, error)
        return None
    finally:
        close_old_connections()
