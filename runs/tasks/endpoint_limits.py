"""Asking a model's endpoint for its limits, once, before the first call. The hosted worker does the asking."""

import hashlib
from dataclasses import dataclass

import msgspec

from agents.config import Config
from handrail.wire import ModelLimits, ModelReply, Result
from runs import bulk
from runs.models import Task
from runs.requests import identity_of, identity_of_entry
from runs.tasks.queue import LimitsWork, QueuedTask, Route
from runs.writer.batch import Batch
from runs.writer.commands import Command
from tenants import clock, hints
from tenants.models import VaultModel

_AGAIN_AFTER_MS = 5 * 60 * 1000
"""If the endpoint couldn't be reached. Calls go out meanwhile."""


def ask(model: str, config: Config) -> Route:
    """Harmless twice, and from two nodes."""
    identity = identity_of(model, config)
    id = "limits-" + hashlib.blake2b(f"{config.tenant_id}:{model}:{identity}".encode(), digest_size=12).hexdigest()
    task = QueuedTask(id, Route(config.tenant_id, "limits", model), LimitsWork(identity))
    bulk.insert(Task, [task.to_row(None, bulk.timestamp(clock.now_ms()))], skip_existing=True)
    return task.route


@dataclass
class RecordLimits(Command):
    task: QueuedTask
    result: Result

    def __post_init__(self) -> None:
        self.tenant_id = self.task.route.tenant_id

    def run(self, batch: Batch) -> None:
        assert isinstance(self.task.work, LimitsWork)
        hints.config_changed(self.tenant_id)
        Task.objects.filter(id=self.task.id).delete()
        model = VaultModel.objects.filter(tenant=self.tenant_id, name=self.task.route.name).first()
        if model is None or identity_of_entry(model) != self.task.work.identity:
            return
        if isinstance(self.result, ModelReply):
            model.endpoint_limits, model.ask_limits_at = msgspec.to_builtins(self.result.limits or ModelLimits()), None
        else:
            model.ask_limits_at = clock.now_ms() + _AGAIN_AFTER_MS
        model.save(update_fields=["endpoint_limits", "ask_limits_at"])
