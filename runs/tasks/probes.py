"""Calls that serve no run: testing a vault model, and listing an MCP server's tools.

Each is a task like any other, so it leaves from a hosted worker, on any node.

JOINED: Saving an MCP server: a hosted worker lists its tools, outside any transaction, and then both are stored.
"""

import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import msgspec
from django.db import transaction
from django.utils import timezone

from handrail.wire import Failure, McpTool, ModelReply, Result, ToolReply, Value, to_json
from handrail_server.agents.config.cache import current_config
from handrail_server.agents.config.snapshot import McpServerConfig
from handrail_server.agents.models import McpServer
from handrail_server.agents.tools.mcp_servers import ServerDraft, save_server
from handrail_server.runs import bulk
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.models import Task
from handrail_server.runs.tasks.queue import ListingWork, ProbeWork, QueuedTask, Route
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command
from handrail_server.tenants import audit
from handrail_server.tenants.base import clock, idempotency, pubsub
from handrail_server.tenants.base.errors import Conflict, Invalid, TooManyRequests, Unavailable
from handrail_server.tenants.models import VaultModel
from handrail_server.tenants.roles import Actor, Permission

DEADLINE_SECONDS = 30
_SPARE_SECONDS = 10
_PER_TENANT = 3
_PER_NODE = 16
_PRIORITY = 3
"""Ahead of all runs, since a person is waiting."""
_NOT_TAKEN = "No hosted worker took the call in time. See the server's log."

_waiting: Counter[int] = Counter()
_waiting_lock = threading.Lock()


class ProbeResult(Value, frozen=True):
    ok: bool
    text: str
    """What the model said, the server's tools as JSON, or why there was no answer."""


def probe_model(actor: Actor, model: VaultModel) -> ProbeResult:
    """It also has the endpoint asked for its limits again."""
    actor.require(Permission.ADMINISTER)
    audit.record(actor, "model.test", f"model:{model.id}")
    if model.provider == "openai-compatible":
        with transaction.atomic():
            pubsub.config_changed(actor.tenant.id)
            VaultModel.objects.filter(id=model.id).update(ask_limits_at=0)
    return _probe(Route(actor.tenant.id, "model", model.name), ProbeWork()) or ProbeResult(False, _NOT_TAKEN)


def list_mcp_tools(actor: Actor, draft: ServerDraft) -> list[McpTool]:
    """What the drafted server offers now. Call it outside any transaction: the hosted worker must see the task."""
    actor.require(Permission.ADMINISTER)
    server = draft.written
    # Also when it fails, since the credential has then left all the same.
    audit.record(actor, "mcp_server.list", draft.target, origin=server.origin, credential=server.credential)
    work = ListingWork(
        McpServerConfig(server.name, server.url, DEADLINE_SECONDS, draft.sealed_secret, server.auth_header)
    )
    if (probed := _probe(Route(actor.tenant.id, "listing", server.name), work)) is None:
        raise Unavailable(_NOT_TAKEN)
    if not probed.ok:
        raise Invalid.field("url", probed.text)
    return msgspec.json.decode(probed.text, type=list[McpTool])


@contextmanager
def _turn_to_wait(tenant_id: int) -> Iterator[None]:
    """A probe holds one of the threads that serve every tenant's requests, so only a few may wait at once."""
    with _waiting_lock:
        if _waiting[tenant_id] >= _PER_TENANT or _waiting.total() >= _PER_NODE:
            raise TooManyRequests("Other tests of models or MCP servers are under way. Try again when they are done.")
        _waiting[tenant_id] += 1
    try:
        yield
    finally:
        with _waiting_lock:
            _waiting[tenant_id] -= 1


def _probe(route: Route, work: ProbeWork | ListingWork) -> ProbeResult | None:
    if current_config(route.tenant_id).suspended:
        raise Conflict("The tenant is suspended, so nothing of it goes out.")
    with _turn_to_wait(route.tenant_id):
        return _await_result(route, work)


def _await_result(route: Route, work: ProbeWork | ListingWork) -> ProbeResult | None:
    task = QueuedTask(f"probe-{secrets.token_hex(12)}", route, work, priority=_PRIORITY)
    bulk.insert(Task, [task.to_row(None, bulk.timestamp(clock.now_ms()))])
    pubsub.publish(pubsub.Changed(route.tenant_id, frozenset({"tasks"})))
    row = Task.objects.filter(id=task.id)
    deadline = time.monotonic() + DEADLINE_SECONDS + _SPARE_SECONDS
    try:
        while time.monotonic() < deadline:
            if result := row.values_list("result", flat=True).first():
                return msgspec.json.decode(result, type=ProbeResult)
            bulk.release_connection()
            time.sleep(0.05)
        return None
    finally:
        row.delete()


@dataclass
class RecordProbe(Command):
    tenant_id: int
    task_id: str
    result: Result

    def run(self, batch: Batch) -> None:
        if isinstance(self.result, Failure):
            probed = ProbeResult(False, self.result.error)
        elif isinstance(self.result, ToolReply):
            probed = ProbeResult(True, to_json(self.result.result))
        else:
            probed = ProbeResult(True, (self.result.content or "")[:500] if isinstance(self.result, ModelReply) else "")
        Task.objects.filter(id=self.task_id, result=None).update(result=to_json(probed), holder_id=None)


def delete_abandoned() -> None:
    """Those whose node died while it waited for the result."""
    old = Task.objects.filter(run_id=None, inserted_at__lt=timezone.now() - timedelta(minutes=10))
    old.exclude(kind="delivery").delete()


def list_and_save_mcp_server(actor: Actor, draft: ServerDraft) -> McpServer:
    return save_server(actor, draft, list_mcp_tools(actor, draft), reserved=BUILTINS)


def list_and_save_mcp_server_once(
    actor: Actor,
    make_draft: Callable[[], ServerDraft],
    idempotency_key: idempotency.IdempotencyKey,
    reply: Callable[[McpServer], str],
) -> str:
    """A repeat gets the first reply. It drafts and lists nothing, since the first has taken the server's name."""

    def listing() -> tuple[ServerDraft, list[McpTool]]:
        draft = make_draft()
        return draft, list_mcp_tools(actor, draft)

    return idempotency.prepare_and_run_once(
        actor, idempotency_key, listing, lambda found: reply(save_server(actor, *found, reserved=BUILTINS))
    )
