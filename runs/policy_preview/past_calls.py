"""Reads a tenant's latest tool calls back from the event log, with all that policy needs to evaluate them again."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

import msgspec
from django.db.models import QuerySet

from handrail_server.policies.sources import Sources
from handrail_server.runs import event_log
from handrail_server.runs.engine.core import events as e
from handrail_server.runs.engine.core.sources import sources_of
from handrail_server.runs.engine.core.state import State
from handrail_server.runs.engine.model.transcript import Place
from handrail_server.runs.models import Conversation, Event, Run
from handrail_server.runs.policy_preview.explain import LaunchTarget
from handrail_server.runs.policy_preview.past_sources import Arrivals, Moment

MAX_RUNS = 500
MAX_EVENTS = 6000
_MAX_CHARACTERS = 20_000_000
_RELEVANT_EVENTS = (
    e.LlmResponse,
    e.CallRequested,
    e.ToolCall,
    e.TaskSent,
    e.CallAdmitted,
    e.ToolCallDenied,
    e.WaitingForUser,
    e.SubagentLaunchDenied,
    e.SubagentListDenied,
    e.SubagentLaunched,
)


@dataclass
class PastCall:
    run_id: int
    name: str
    arguments: dict[str, Any]
    result_place: Place
    checked_at: int
    """The sequence of the event at which policy was first checked for the call, or else of the model's reply."""
    held: bool = False
    """The call waited for earlier calls that have side effects."""
    judged: bool = False
    """Policy was checked for the call. A call can fail before that."""
    asked: bool = False
    """A person was asked to approve the call."""
    let_through: bool = False
    target: LaunchTarget | None = None
    """For a launch. If the launch happened, the target has an id, so it is still found after a rename."""


class PastTurn(NamedTuple):
    at: datetime
    calls: list[PastCall]


@dataclass
class PastConversation:
    root_id: int
    agent_id: int
    ancestors: tuple[int, ...]
    calls_made: Counter[str]
    """By tool, the number of calls made before the first of `turns`."""
    user: str | None
    sources: Sources
    """All that it has now."""
    is_direct: bool
    arrivals: dict[str, Moment] = field(default_factory=dict)
    turns: list[PastTurn] = field(default_factory=list)

    @property
    def agent_ids(self) -> tuple[int, ...]:
        """The agents from the root down to this conversation's own."""
        return (*self.ancestors, self.agent_id)

    def sources_at(self, call: PastCall) -> Sources:
        checked = Moment(call.run_id, call.checked_at)
        return {name: source for name, source in self.sources.items() if self.arrivals[name] < checked}


class PastCalls(NamedTuple):
    conversations: list[PastConversation]
    complete: bool
    """False if older calls were left out."""


class _Logged(NamedTuple):
    at: datetime
    sequence: int
    event: e.Event


class _Run(NamedTuple):
    id: int
    last_sequence: int
    conversation_id: int
    state: str
    lineage: list[int]


def read_past_calls(tenant_id: int, agent_ids: Collection[int] | None) -> PastCalls:
    """The calls of these agents' runs and their descendants. If `agent_ids` is None, those of the whole tenant."""
    runs, all_runs = _latest_runs(tenant_id, agent_ids)
    events, all_events = _latest_events({run.id: run for run in runs})
    launched = {each.child_id for log in events.values() for _, _, each in log if isinstance(each, e.SubagentLaunched)}
    rows = Conversation.objects.filter(tenant=tenant_id, id__in=launched).values_list("id", "state")
    children = {id: msgspec.json.decode(text, type=State) for id, text in rows}
    conversations: dict[int, PastConversation] = {}
    for run in reversed(runs):
        if turns := list(_turns(run.id, reversed(events.get(run.id, [])), children)):
            if run.conversation_id not in conversations:
                state = msgspec.json.decode(run.state, type=State)
                assert state.run
                origin, made = state.run.origin, Counter(state.calls_made)
                conversations[state.id] = PastConversation(
                    origin.root_id,
                    state.agent_id,
                    origin.ancestors,
                    made,
                    origin.user,
                    sources_of(state),
                    origin.is_direct,
                )
            conversation = conversations[run.conversation_id]
            conversation.turns += turns
            # The state has the current counts. Subtracting the calls that were read leaves the counts before them.
            conversation.calls_made -= Counter(call.name for turn in turns for call in turn.calls if call.let_through)
    _find_arrivals({id: each for id, each in conversations.items() if each.sources}, runs)
    return PastCalls(list(conversations.values()), all_runs and all_events)


def _find_arrivals(conversations: dict[int, PastConversation], runs: list[_Run]) -> None:
    arrivals = Arrivals([run.id for run in runs if run.conversation_id in conversations], MAX_EVENTS)
    for id, conversation in conversations.items():
        calls = (call for turn in conversation.turns for call in turn.calls if call.let_through)
        sent = ((call.name, call.run_id, call.result_place) for call in calls)
        run_ids = {run.id for run in runs if run.conversation_id == id}
        conversation.arrivals = arrivals.of(id, conversation.sources, run_ids, sent)


def _latest_runs(tenant_id: int, agent_ids: Collection[int] | None) -> tuple[list[_Run], bool]:
    """The runs, newest first, and whether none was left out."""
    runs = Run.objects.filter(tenant=tenant_id).order_by("-id")
    if agent_ids is None:
        found = _with_states(runs)
        return found[:MAX_RUNS], len(found) <= MAX_RUNS
    own = dict(runs.filter(agent_id__in=agent_ids).values_list("id", "root_run_id")[: MAX_RUNS + 1])
    # No filter on the tenant, which the roots imply. With one, the planner might scan all of the tenant's runs.
    found = _with_states(Run.objects.filter(root_run_id__in=set(own.values())).order_by("-id"))
    affected = [run for run in found[:MAX_RUNS] if run.id in own or not own.keys().isdisjoint(run.lineage)]
    return affected, len(found) <= MAX_RUNS


def _with_states(runs: QuerySet[Run]) -> list[_Run]:
    """Reads runs and states in one query, so each state reflects exactly the events up to `last_sequence`."""
    rows = runs.values_list("id", "last_sequence", "conversation_id", "conversation__state", "lineage")
    return [_Run(*row) for row in rows[: MAX_RUNS + 1]]


def _latest_events(runs: dict[int, _Run]) -> tuple[dict[int, list[_Logged]], bool]:
    """Each run's events, and whether none was left out. They are read newest first, so limits cut off the oldest."""
    rows = Event.objects.filter(run_id__in=runs, type__in=[e.TYPE_OF[kind] for kind in _RELEVANT_EVENTS])
    events: dict[int, list[_Logged]] = defaultdict(list)
    characters = 0
    for count, row in enumerate(rows.order_by("-run_id", "-sequence")[: MAX_EVENTS + 1].iterator(200)):
        if count == MAX_EVENTS or characters > _MAX_CHARACTERS:
            return events, False
        characters += len(row.message or "")
        if row.sequence <= runs[row.run_id].last_sequence:
            events[row.run_id].append(_Logged(row.inserted_at, row.sequence, event_log.from_row(row)))
    return events, True


def _turns(run_id: int, events: Iterable[_Logged], children: dict[int, State]) -> Iterator[PastTurn]:
    calls: dict[str, PastCall] = {}
    for at, sequence, event in events:
        if isinstance(event, e.LlmResponse | e.CallRequested):
            calls = {
                call.id: PastCall(run_id, call.name, call.arguments, Place(event.place.turn, slot), sequence)
                for slot, call in enumerate(event.message.tool_calls, 1)
            }
            if calls:
                yield PastTurn(at, list(calls.values()))
        elif call := calls.get(getattr(event, "tool_call_id", "")):
            if not call.judged:
                call.checked_at = sequence
            _update_call(call, event, children)


def _update_call(call: PastCall, event: e.Event, children: dict[int, State]) -> None:
    match event:
        case e.ToolCall(sent=False):
            call.held = event.held
            return
        case e.ToolCall() | e.TaskSent() | e.CallAdmitted():
            call.let_through = True
        case e.WaitingForUser(kind="approval"):
            call.asked = True
        case e.SubagentLaunchDenied():
            call.target = LaunchTarget(event.target_agent_name)
        case e.SubagentLaunched() if (child := children.get(event.child_id)) and child.run:
            call.target = LaunchTarget(event.child_agent_name, child.agent_id, child.run.origin.dynamic is not None)
    call.judged = True
