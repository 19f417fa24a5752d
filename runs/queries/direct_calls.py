"""The tools that can be called directly, and what has become of a direct call. See `runs.engine.calls.direct`."""

from dataclasses import dataclass
from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from handrail.wire import OfferedTool, ToolMessage
from handrail_server.agents.config.cache import cached_per_config
from handrail_server.agents.config.snapshot import Config
from handrail_server.runs import event_log
from handrail_server.runs.engine.calls.direct import callable_tools
from handrail_server.runs.engine.core import events as e
from handrail_server.runs.models import DirectCall, Run
from handrail_server.runs.policy_preview.dry_run import hypothetical_run
from handrail_server.runs.queries import access, history
from handrail_server.runs.queries.status import open_asks, unsent_calls
from handrail_server.tenants.base.errors import NotFound
from handrail_server.tenants.roles import Actor, Permission

_READ = ("call_approved", "call_partly_approved", "tool_call_denied", "tool_result")


@dataclass(frozen=True)
class CallOutcome:
    run: Run
    result: ToolMessage | None
    """None while the call is pending."""
    is_denied: bool
    edited_arguments: dict[str, Any] | None
    """The latest arguments, if an approver has changed them."""
    waiting_for: str | None = None
    """While the call is pending: the kind of its ask, `pause`, `worker`, or `tool` if that is working on it."""
    ask_id: int | None = None


@cached_per_config
def list_tools(config: Config, agent_id: int) -> list[OfferedTool]:
    return callable_tools(hypothetical_run(config, agent_id))


@cached_per_config
def callable_names(config: Config, agent_id: int) -> set[str]:
    """Also has the tools that are not listed because policy always denies them."""
    return {tool.name for tool in callable_tools(hypothetical_run(config, agent_id), with_denied=True)}


def calls_of(actor: Actor, user: str | None) -> QuerySet[DirectCall]:
    """The calls that the actor's key has made for that end user, or for none."""
    assert actor.key_id
    runs = Run.objects.filter(id=OuterRef("run_id"), tenant=actor.tenant, user=user)
    return DirectCall.objects.filter(Exists(runs), key_id=actor.key_id)


def get_call(actor: Actor, id: str, user: str | None) -> DirectCall:
    actor.require(Permission.READ)
    if (call := calls_of(actor, user).filter(id=id).first()) is None:
        raise NotFound(f"There is no call {id[:100]!r}. Only the key that made a call can fetch it, for the same user.")
    return call


def read_outcome(actor: Actor, run_id: int) -> CallOutcome:
    run = access.get_run(actor.tenant, run_id)
    result, is_denied, edited = None, False, None
    for row in history.list_events(run).filter(type__in=_READ, sequence__lte=run.last_sequence):
        match event := event_log.from_row(row):
            case e.ToolResult():
                result = event.message
            case e.ToolCallDenied():
                is_denied = True
            case e.CallApproved() | e.CallPartlyApproved() if event.arguments is not None:
                edited = event.arguments
    if result:
        return CallOutcome(run, result, is_denied, edited)
    if asks := open_asks([run.id]):
        return CallOutcome(run, None, is_denied, edited, asks[0].kind, asks[0].id)
    unsent = ("pause" if is_paused else "worker" for is_paused in unsent_calls([run]).values())
    return CallOutcome(run, None, is_denied, edited, next(unsent, "tool"))
