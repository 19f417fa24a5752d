"""Probes are calls that belong to no run: testing a vault model, and listing an MCP server's tools.

A probe is queued like any other task, so the hosted worker of any node can make it. The request that asked for the
probe polls the task's row until the result is there.
"""

import secrets
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import msgspec
from django.db import transaction
from django.utils import timezone

from handrail.providers import MODEL_PROVIDERS
from handrail.wire import Failure, McpTool, ModelReply, Result, ToolReply, Value, to_json
from handrail_server.agents.config.cache import current_config
from handrail_server.agents.config.snapshot import McpServerConfig
from handrail_server.agents.models import McpServer
from handrail_server.agents.tools.mcp_servers import ServerDraft, save_server
from handrail_server.runs import bulk
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.models import Task
from handrail_server.runs.tasks.queue import EVAL_TASK_PREFIX, ListingWork, ProbeWork, QueuedTask, Route
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command
from handrail_server.tenants import audit
from handrail_server.tenants.base import clock, pubsub
from handrail_server.tenants.base.errors import Conflict, Invalid, TooManyRequests, Unavailable
from handrail_server.tenants.models import VaultModel
from handrail_server.tenants.roles import Actor, Permission

DEADLINE_SECONDS = 30
_SPARE_SECONDS = 10
_MAX_WAITING_PER_TENANT = 3
_MAX_WAITING_PER_NODE = 16
_PRIORITY = 3
"""Higher than that of any run's task, because a person is waiting."""
_NOT_TAKEN = "No hosted worker took the call in time. See the server's log."

_waiting: Counter[int] = Counter()
_waiting_lock = threading.Lock()


class ProbeResult(Value, frozen=True):
    ok: bool
    text: str
    """The model's reply, the MCP server's tools as JSON, or the error."""


def probe_model(actor: Actor, model: VaultModel) -> ProbeResult:
    """Tests a vault model with one short call. If its endpoint reports token limits, those are fetched again too."""
    actor.require(Permission.ADMINISTER)
    audit.record(actor, "model.test", f"model:{model.id}")
    if MODEL_PROVIDERS[model.provider].reports_limits:
        with transaction.atomic():
            pubsub.config_changed(actor.tenant.id)
            VaultModel.objects.filter(id=model.id).update(ask_limits_at=0)
    return _probe(Route(actor.tenant.id, "model", model.name), ProbeWork()) or ProbeResult(False, _NOT_TAKEN)


def list_mcp_tools(actor: Actor, draft: ServerDraft) -> list[McpTool]:
    """The tools that an MCP server offers now. Call it outside any transaction, or no worker can see the task."""
    actor.require(Permission.ADMINISTER)
    server = draft.written
    # Recorded before the call, because the credential is sent out even if the call fails.
    audit.record(actor, "mcp_server.list", draft.target, origin=server.origin, credential=server.credential)
    work = ListingWork(
        McpServerConfig(server.name, server.url, DEADLINE_SECONDS, draft.sealed_secret, server.auth_header)
    )
    if (outcome := _probe(Route(actor.tenant.id, "listing", server.name), work)) is None:
        raise Unavailable(_NOT_TAKEN)
    if not outcome.ok:
        raise Invalid.field("url", outcome.text)
    return msgspec.json.decode(outcome.text, type=list[McpTool])


def list_and_save_mcp_server(actor: Actor, draft: ServerDraft) -> McpServer:
    """Asks an MCP server for its tools, and then stores the server together with them."""
    return save_server(actor, draft, list_mcp_tools(actor, draft), reserved=BUILTINS)


@contextmanager
def _limit_waiting(tenant_id: int) -> Iterator[None]:
    """A waiting probe occupies one of the request threads that all tenants share, so only a few may wait at once."""
    with _waiting_lock:
        if _waiting[tenant_id] >= _MAX_WAITING_PER_TENANT or _waiting.total() >= _MAX_WAITING_PER_NODE:
            raise TooManyRequests("Other tests of models or MCP servers are under way. Try again when they are done.")
        _waiting[tenant_id] += 1
    try:
        yield
    finally:
        with _waiting_lock:
            _waiting[tenant_id] -= 1


def _probe(route: Route, work: ProbeWork | ListingWork) -> ProbeResult | None:
    """None if no result came in time."""
    if current_config(route.tenant_id).suspended:
        raise Conflict("The tenant is suspended, so no calls are made for it.")
    with _limit_waiting(route.tenant_id):
        return _queue_and_wait(route, work)


def _queue_and_wait(route: Route, work: ProbeWork | ListingWork) -> ProbeResult | None:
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
    """Stores a probe's result in its task's row, where the waiting request finds it."""

    tenant_id: int
    task_id: str
    result: Result

    def run(self, batch: Batch) -> None:
        if isinstance(self.result, Failure):
            outcome = ProbeResult(False, self.result.error)
        elif isinstance(self.result, ToolReply):
            outcome = ProbeResult(True, to_json(self.result.result))
        else:
            outcome = ProbeResult(
                True, (self.result.content or "")[:500] if isinstance(self.result, ModelReply) else ""
            )
        Task.objects.filter(id=self.task_id, result=None).update(result=to_json(outcome), holder_id=None)


def delete_abandoned() -> None:
    """Deletes old tasks that belong to no run, such as a probe whose node died while it waited.

    The tasks of notifications and of evals are kept.
    """
    old = Task.objects.filter(run_id=None, inserted_at__lt=timezone.now() - timedelta(minutes=10))
    old.exclude(kind="delivery").exclude(id__startswith=EVAL_TASK_PREFIX).delete()
