"""Admits a worker: checks its key and its join message, stores its tools, and gives it a lease."""

import secrets
from collections.abc import Callable
from typing import Any

import msgspec
from django.conf import settings
from django.db import transaction

from handrail.text import deeper_than
from handrail.wire import Join
from handrail_server.agents.config.cache import current_config
from handrail_server.agents.config.snapshot import Config
from handrail_server.agents.tools.catalogue import register_shared_tools, register_tools, validate_tools
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.tasks import leases, queue
from handrail_server.runs.tasks.queue import Pool, QueuedTask
from handrail_server.tenants.base.errors import Forbidden, RequestError
from handrail_server.tenants.keys import authentication
from handrail_server.tenants.models import ApiKey, Role
from handrail_server.tenants.roles import Actor
from handrail_server.workers.gateway.registry import ConnectedWorker


class Suspended(Exception):
    """The worker's tenant is suspended, and the worker has no task whose result it must still deliver."""


def key_for(token: str) -> ApiKey:
    key = authentication.get_active_key(token)
    if key.role not in (Role.WORKER, Role.ADMIN):
        raise Forbidden("A worker needs a worker's or an admin's key.")
    return key


def read_join(payload: dict[str, Any]) -> Join:
    if deeper_than(payload, settings.LIMITS.json_depth):
        raise RequestError(f"The join is nested too deeply: {settings.LIMITS.describe('json_depth')}.")
    try:
        join = msgspec.convert(payload, Join)
    except msgspec.ValidationError as error:
        raise RequestError(f"The join is malformed: {error}") from None
    if join.models and "llm" not in join.capabilities:
        raise RequestError("The join lists models, so its capabilities must include 'llm'.")
    return join


def register(
    key: ApiKey | None, join: Join, push: Callable[[str | None], None]
) -> tuple[ConnectedWorker, list[tuple[QueuedTask, Config]]]:
    """Returns the worker, and the tasks that its process still has from an earlier socket.

    `key` is None for the hosted worker.
    """
    pool: Pool = "hosted" if key is None else key.tenant_id or "shared"
    socket_id = secrets.token_hex(12)
    validate_tools(join.tools, reserved=BUILTINS)
    _load_config(pool)
    with transaction.atomic():
        if key:
            _register_tools(key, join)
        holder_id = leases.join(pool, join, socket_id)
    _load_config(pool)
    # A held task that the join doesn't list never reached the worker. The lease keeper will report it as unsent.
    listed = set(join.tasks)
    adopted = [task for task in queue.held_by(holder_id) if task.id in listed]
    configs = {id: current_config(id) for id in {task.route.tenant_id for task in adopted}}
    worker = ConnectedWorker(holder_id, socket_id, pool, key.id if key else None, join, push)
    return worker, [(task, configs[task.route.tenant_id]) for task in adopted]


def _load_config(pool: Pool) -> None:
    """Loads the tenant's configuration now. A large catalogue is too slow to load under a lock, or on the writer."""
    if isinstance(pool, int):
        current_config(pool)


def _register_tools(key: ApiKey, join: Join) -> None:
    if key.tenant is None:
        if "llm" in join.capabilities and join.models is None:
            raise RequestError(
                "A shared worker must list the models that it serves, or it would take every tenant's calls."
            )
        register_shared_tools(key.actor_name, join.tools)
    elif not current_config(key.tenant.id).suspended:
        register_tools(Actor(key.tenant, Role(key.role), key.actor_name, key_id=key.id), join.tools)
    elif not join.tasks:
        raise Suspended
