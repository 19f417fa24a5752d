"""Making a direct call of an agent's tool, and noting that its result was fetched. See `runs.engine.calls.direct`.

A client that gets no answer sends its call again, with nothing that marks it as a repeat. So until a call's result has
been fetched, an equal call from the same key joins it.
"""

import contextlib
import hmac
import json
import secrets
from dataclasses import dataclass, field
from typing import Any

from django.conf import settings
from django.db import IntegrityError, transaction

from handrail.tracing import TraceParent
from handrail.wire import FileRef, ProposedCall, to_json
from handrail_server.agents.config.snapshot import Config
from handrail_server.runs.actions import base
from handrail_server.runs.engine.calls.files import named_ids
from handrail_server.runs.engine.core.inputs import StartRun
from handrail_server.runs.files import storage as file_storage
from handrail_server.runs.models import DIRECT_TRIGGER, DirectCall, RunFile
from handrail_server.runs.queries import direct_calls as queries
from handrail_server.runs.writer.batch import Batch
from handrail_server.runs.writer.commands import Command
from handrail_server.runs.writer.writer import commit
from handrail_server.tenants.base.errors import NotFound
from handrail_server.tenants.base.schemas import suggest
from handrail_server.tenants.roles import Actor, Permission

_SHOWN_CHARS = 200


@dataclass(frozen=True)
class StartedCall:
    id: str
    run_id: int
    has_joined: bool
    """An equal call was there already, so nothing new was started."""


def call_tool(
    actor: Actor, name: str, arguments: dict[str, Any], user: str | None = None, trace: TraceParent | None = None
) -> StartedCall:
    """Calls a tool of the agent that the key is bound to. `arguments` may hold the `Decimal`s of `read_json`."""
    actor.require(Permission.SEND)
    size = settings.LIMITS.require("message_bytes", "call", to_json(arguments))
    # `commit` may repeat the command, so only the stored row says for sure what became of it.
    command = _CallTool(actor, ProposedCall(name, arguments), user, trace, _digest(actor, user, name, arguments), size)
    if (stored := DirectCall.objects.filter(run_id=commit(command)).first()) is None:
        raise NotFound("The call has just been deleted.")
    return StartedCall(stored.id, stored.run_id, stored.id != command.id)


def mark_fetched(id: str) -> bool:
    """From now on an equal call is a new one. Returns False if that was so already."""
    return bool(DirectCall.objects.filter(id=id, is_fetched=False).update(is_fetched=True))


def unmark_fetched(id: str) -> None:
    """For a result that could not be sent after all. If an equal call has started since, that one is joined instead."""
    with contextlib.suppress(IntegrityError), transaction.atomic():
        DirectCall.objects.filter(id=id).update(is_fetched=False)


def _digest(actor: Actor, user: str | None, name: str, arguments: dict[str, Any]) -> str:
    """The order of keys makes no difference, and neither does 5.0 for 5."""
    text = json.dumps([actor.key_id, user, name, _with_whole_numbers(arguments)], sort_keys=True, default=repr)
    return hmac.new(actor.tenant.digest_key.encode(), text.encode(), "sha256").hexdigest()[:32]


def _with_whole_numbers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


@dataclass
class _CallTool(Command):
    actor: Actor
    call: ProposedCall
    user: str | None
    trace: TraceParent | None
    digest: str
    size: int = field()
    id: str = field(default_factory=lambda: f"call_{secrets.token_hex(12)}")

    def __post_init__(self) -> None:
        self.tenant_id = self.actor.tenant.id

    def run(self, batch: Batch) -> int:
        """If another node stores an equal call first, the unique index fails this batch, and the next try joins."""
        if earlier := DirectCall.objects.filter(digest=self.digest, is_fetched=False).first():
            return earlier.run_id
        config, agent_id, name = batch.config(self.tenant_id), self.actor.agent_id, self.call.name
        assert agent_id
        assert self.actor.key_id
        if name not in queries.callable_names(config, agent_id):
            listed = [tool.name for tool in queries.list_tools(config, agent_id)]
            raise NotFound(f"There is no tool {name[:100]!r}. {suggest(name[:100], listed)}")
        shown = to_json(self.call.arguments)
        start = StartRun(
            batch.ids.next("run"),
            f"Call {name} with {shown if len(shown) <= _SHOWN_CHARS else shown[:_SHOWN_CHARS] + '…'}",
            f"mcp-{secrets.token_hex(8)}",
            DIRECT_TRIGGER,
            trace=self.trace,
            requesters=self.actor.people,
            files=self._files(config),
            user=self.user,
            started_by=self.actor.name,
            direct_call=self.call,
        )
        base.start_run(batch, self.actor, agent_id, None, start)
        DirectCall.objects.create(id=self.id, run_id=start.run_id, key_id=self.actor.key_id, digest=self.digest)
        return start.run_id

    def _files(self, config: Config) -> tuple[FileRef, ...]:
        """The files that the arguments name, if this key's earlier calls for the same user have returned them."""
        tool = config.tool(self.call.name)
        if not (ids := tool and named_ids(tool, self.call.arguments)[: settings.LIMITS.files_per_message]):
            return ()
        listed = RunFile.objects.filter(file_id__in=ids)
        own = queries.calls_of(self.actor, self.user).filter(run_id__in=listed.values("run_id"))
        allowed = set(listed.filter(run_id__in=own.values("run_id")).values_list("file_id", flat=True))
        return tuple(file.ref for file in file_storage.lock(self.tenant_id, allowed).values())
