"""The task queue, and the types that describe a task.

A task is a row of `Task`. If the node that creates it has a free worker, the row is written with its holder already
set. Otherwise it waits until any node claims it.
"""

from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple, Protocol

import msgspec

from handrail.wire import Value, to_json
from handrail_server.agents.config.model_specs import Price
from handrail_server.agents.config.snapshot import Config, McpServerConfig
from handrail_server.runs import bulk
from handrail_server.runs.engine.core.effects import ModelWork, ToolWork


class ProbeWork(Value, frozen=True, tag="probe"):
    """A short call that tests a vault model. It belongs to no run."""


class ListingWork(Value, frozen=True, tag="listing"):
    """Asks an MCP server for its tools. It carries the server's settings, which are stored only after the answer."""

    server: McpServerConfig


class LimitsWork(Value, frozen=True, tag="limits"):
    """Asks a vault model's endpoint for its token limits."""

    identity: str


class DeliveryWork(Value, frozen=True, tag="delivery"):
    """One attempt to send a notification."""

    delivery_id: int


class EvalWork(ModelWork, frozen=True, tag="eval"):
    """A model call of an eval. It belongs to no run, so its result never reaches the engine. See `runs.evals`."""

    conversation_id: int = 0
    """The conversation whose recorded history the model is given."""
    eval_id: int = 0
    call_id: int = 0
    price: Price | None = None


Pool = int | Literal["hosted", "shared"]
"""A group of workers: those of the tenant with that id, the hosted workers, or the workers that all tenants share."""

Work = ModelWork | ToolWork | EvalWork | ProbeWork | ListingWork | LimitsWork | DeliveryWork
EVAL_TASK_PREFIX = "eval-"
STALE = "stale"
"""The `holder_id` of a queued task that is out of date. Its run must decide again before anything is sent."""
NOT_PAUSED = 0
"""The `pause_id` of a task that no pause holds."""

_read_work = msgspec.json.Decoder(Work).decode
_COLUMNS = "id, tenant_id, kind, name, work, run_id, conversation_id, root_id"


class Route(NamedTuple):
    """One queue of tasks. The same workers can serve all the tasks of a route."""

    tenant_id: int
    kind: Literal["model", "tool", "listing", "limits", "delivery"]
    name: str

    def is_hosted(self, config: Config) -> bool:
        """Whether only the hosted worker may take the route's tasks, because they can carry secrets from the vault."""
        if self.kind == "tool":
            return self.name in config.mcp_tools or self.name in config.web_tools
        return self.kind in ("listing", "delivery") or self.name in config.models

    def pools(self, config: Config) -> tuple[Pool, ...]:
        """The pools whose workers may take the route's tasks."""
        if self.is_hosted(config):
            return ("hosted",)
        if self.kind == "tool":
            return ("shared",) if self.name in config.installation.tools else (self.tenant_id,)
        return (self.tenant_id, "shared")

    def is_forgotten(self, config: Config) -> bool:
        """Whether the catalogue lacks the route's tool, so that no worker will take its tasks.

        The tool has been removed, or it is a built-in one whose calls a pause has held.
        """
        return self.kind == "tool" and config.tool(self.name) is None and not config.suspended


class ConversationRef(NamedTuple):
    """Identifies a conversation, and the root conversation whose row is its lock."""

    tenant_id: int
    id: int
    root_id: int


class QueuedTask(Value, frozen=True):
    id: str
    route: Route
    work: Work
    run_id: int | None = None
    conversation: ConversationRef | None = None
    priority: int = 0
    ancestors: tuple[int, ...] = ()
    """In a task that the writer has just made, the agents of the runs above its run."""
    pause_id: int = NOT_PAUSED

    def reserved(self, *, is_held: bool) -> int:
        """In nanodollars: what a held task sets aside, or the least that a queued task could be sent with."""
        if not isinstance(self.work, ModelWork):
            return 0
        reserved = self.work.reserved
        return (reserved.cost or 0) if is_held or reserved.least_cost is None else reserved.least_cost

    def to_row(self, holder_id: str | None, at: str) -> bulk.Row:
        call = self.work if isinstance(self.work, ModelWork) else None
        return {
            "id": self.id,
            "tenant_id": self.route.tenant_id,
            "kind": self.route.kind,
            "name": self.route.name,
            "work": to_json(self.work),
            "run_id": self.run_id,
            "conversation_id": self.conversation.id if self.conversation else None,
            "root_id": self.conversation.root_id if self.conversation else None,
            "priority": self.priority,
            "reserved": self.reserved(is_held=holder_id is not None),
            "terms": call.stamp if call else "",
            "holder_id": holder_id,
            "pause_id": self.pause_id,
            "inserted_at": at,
        }


class Dispatcher(Protocol):
    """What the writer needs from the dispatcher. `workers.gateway.dispatcher` implements it."""

    def reserve(self, task: QueuedTask, config: Config) -> str | None:
        """Reserves a slot on a worker, and returns that worker's `Holder` id. None if the task must queue."""

    def after_commit(self, tasks: Collection[QueuedTask], dropped: Mapping[str, float | None]) -> None:
        """Sends the tasks that have slots, looks for workers for the others, and stops the dropped tasks."""

    def after_rollback(self) -> None:
        """Frees the slots that were reserved since the last commit."""


def waiting_routes(tenant_id: int | None = None) -> list[tuple[Route, int]]:
    """The routes that have queued tasks, for one tenant or for all. Each comes once with each `pause_id` in it."""
    sql = "SELECT DISTINCT tenant_id, kind, name, pause_id FROM runs_task WHERE holder_id IS NULL AND result IS NULL"
    rows = bulk.query(sql) if tenant_id is None else bulk.query(f"{sql} AND tenant_id = %s", tenant_id)
    return [(Route(tenant, kind, name), pause_id) for tenant, kind, name, pause_id in rows]


def oldest_waiting(route: Route, limit: int, offset: int, within: tuple[int, str] | None = None) -> list[QueuedTask]:
    """A route's next queued tasks, locked until the transaction ends. Locked and paused tasks are skipped.

    `within` is the unspent budget and the current digest of the model's prices. A task that was priced under that
    digest, and costs more than the budget, is left out.
    """
    return _select(
        "holder_id IS NULL AND result IS NULL AND tenant_id = %s AND kind = %s AND name = %s AND pause_id = 0 "
        f"{'AND (reserved <= %s OR terms <> %s) ' if within else ''}"
        "ORDER BY priority DESC, inserted_at "
        f"LIMIT %s OFFSET %s{' FOR UPDATE SKIP LOCKED' if bulk.on_postgres() else ''}",
        *route,
        *(within or ()),
        limit,
        offset,
    )


def is_for_caller(stored_work: str) -> bool:
    """Whether the task only waits out a pause, so that its run must decide again when the pause is lifted."""
    work = _read_work(stored_work)
    return isinstance(work, ToolWork) and work.for_caller


def held_by(holder_id: str) -> list[QueuedTask]:
    return _select("holder_id = %s", holder_id)


def _select(condition: str, *values: object) -> list[QueuedTask]:
    rows = bulk.query(f"SELECT {_COLUMNS} FROM runs_task WHERE {condition}", *values)
    return [
        QueuedTask(
            id,
            Route(tenant, kind, name),
            _read_work(work),
            run,
            ConversationRef(tenant, conversation, root) if run else None,
        )
        for id, tenant, kind, name, work, run, conversation, root in rows
    ]
