"""Properties that must hold in every history of the engine, even if inputs are repeated, late or out of order."""

import os
import re
from collections import Counter

import pytest

from handrail_server.runs.engine.calls import call_counts
from handrail_server.runs.engine.core import events
from handrail_server.runs.engine.core.apply import apply, fold
from handrail_server.runs.engine.core.ids import open_tasks
from handrail_server.runs.engine.core.state import State
from handrail_server.runs.engine.core.waits import (
    OnAsk,
    OnChild,
    OnChildren,
    OnEarlierCall,
    OnLimit,
    OnRaise,
    OnReservations,
)
from handrail_server.runs.engine.limits.amounts import Caps
from tests.runs.engine.simulation import Simulation, histories
from tests.support.transcripts import require_valid

SEEDS = int(os.environ.get("HANDRAIL_TEST_SEEDS", 200))
FORKS = {events.RunForked}
"""The simulation makes no forks, because a fork's events are built from stored ones, outside the engine."""
ENDINGS = (events.RunCompleted, events.RunFailed, events.RunCancelled)


def play(seed, with_fallbacks):
    simulation = Simulation(seed, with_fallbacks)
    for _ in simulation.play():
        check_invariants(simulation)
    return simulation


def check_invariants(simulation):
    live = dict(simulation.live())
    calls = [call for run in live.values() for call in run.calls]
    assert simulation.tasks.keys() == {str(task) for run in live.values() for task in open_tasks(run)}
    waits = [call.on for call in calls] + [run.held for run in live.values()]
    assert simulation.asks.keys() == {on.ask_id for on in waits if isinstance(on, OnAsk)} | {
        run.ask_id for run in live.values() if run.ask_id
    }
    check_limits(simulation)
    check_call_counts(simulation)
    limited = [on.limited_run_id for on in waits if isinstance(on, OnLimit)]
    assert len(limited) == len(set(limited)), "an admin is asked twice about one limit"
    seen = {
        id: (child.run_id, child.parked, child.question) for run in live.values() for id, child in run.children.items()
    }
    real = {
        id: (run.id, run.parked, run.asking_parent and run.asking_parent[1].question)
        for id, run in live.items()
        if run.origin.parent_id
    }
    assert seen == real, "a child has outlived its parent, or its parent misjudges it"
    for run in live.values():
        assert run.request or run.calls or run.children or run.held, "a run waits for nothing"
        is_calling = run.request and run.request.is_sent
        assert not (is_calling and run.model in [each.model for each in run.failed_models]), "a failed model is called"
        if asking := run.asking_parent:
            parent = live[run.origin.parent_id]
            assert (asking[1].until is None) == parent.waits_for_person, (
                "a question's timer runs while a person is awaited"
            )
            waits = [call.on for call in parent.calls if isinstance(call.on, OnChild | OnChildren)]
            awaited = [id for on in waits for id in getattr(on, "child_ids", None) or [on.child_id]]
            awaited += parent.children if parent.resting else []
            assert parent.cancelled_by or run.id not in [live[id].id for id in awaited if id in live], "deadlock"
        assert all(bool(call.on) != bool(run.held) for call in run.calls), (
            "a call waits for nothing, or got past a limit"
        )
        if run.held == OnRaise():
            tree = [other for other in live.values() if other.origin.root_run_id == run.origin.root_run_id]
            assert any(isinstance(other.held, OnLimit) for other in tree), "nobody is asked to raise a limit"
        if run.held == OnReservations():
            tree = simulation.usage_by_run(run.origin.root_run_id)
            assert any(share.reserved.max_requests for share in tree.values()), "nothing will ever make room"
    for run in live.values():
        line = [call.on == OnEarlierCall() for call in run.calls if call.ordered]
        assert line == [False, *[True] * len(line)][: len(line)], "side effects are not one at a time"


def check_limits(simulation):
    """What is used and what is reserved, together, never passes a limit."""
    for id, run in simulation.live():
        (layer,) = simulation.config.agents[simulation.states[id].agent_id].layers
        if caps := Caps.of(layer.policy.limits):
            tree = simulation.usage_by_run(run.origin.root_run_id)
            below = [share for other, share in tree.items() if other == run.id or run.id in share.lineage]
            for name, limit in (caps.limits | run.raised).items():
                assert sum(getattr(share.used.plus(share.reserved), name) for share in below) <= limit, name


def check_call_counts(simulation):
    """The counts that a root gets from itself and its busy children equal the calls of its whole tree."""
    started = [state for state in simulation.states.values() if state.run]
    for root in (state for state in started if state.run.origin.parent_id is None):
        below = (state for state in started if state.run.origin.root_id == root.id and state is not root)
        called = (dict.fromkeys((*state.run.origin.ancestors, state.agent_id), state.calls_made) for state in below)
        assert call_counts.of_others(simulation.conversation, root) == call_counts.add(called)


def check_history(simulation):
    assert simulation.live() == [], "a run can never end"
    for id, log in simulation.events.items():
        history, state = [event for _, event in log], simulation.states[id]
        assert fold(State(id, state.agent_id), history) == state
        by_run = [event for _, event in sorted(log, key=lambda entry: entry[0])]
        assert fold(State(id, state.agent_id), by_run) == state, "the order in which `verify` folds"

        calls = [
            call.id
            for event in history
            if isinstance(event, events.LlmResponse | events.CallRequested)
            for call in event.message.tool_calls
        ]
        assert Counter(
            event.message.tool_call_id for event in history if isinstance(event, events.ToolResult)
        ) == dict.fromkeys(calls, 1)

        for run_id in {run_id for run_id, _ in log}:
            own = [event for run, event in log if run == run_id and not isinstance(event, events.ToolDuplicate)]
            assert [event for event in own if isinstance(event, ENDINGS)] == own[-1:], "a run ends once, and last"
        check_reports(simulation, id)
        check_side_effects(history)
        check_approvals(simulation, id)
        check_fallbacks(simulation, history)

    for id, work, transcript in simulation.requests:
        require_valid(transcript)
        assert simulation.transcript(id, work.turn) == transcript, "a history changed after it was sent"


def check_reports(simulation, id):
    """Each child's result reaches the transcript once, or is still queued. No run completes with input unread."""
    history, state = [event for _, event in simulation.events[id]], simulation.states[id]
    said = [event.message for event in history if isinstance(event, events.ToolResult | events.MessageReceived)]
    texts = [message.content for message in said if getattr(message, "name", "") != "status"]
    for event in history:
        if isinstance(event, events.SubagentEnded) and event.status == "completed":
            report = re.compile(rf'"run_id":{event.child_run_id},"name":"\w+","status":"completed","output"')
            queued = sum(each.run_id == event.child_run_id for each in state.reports)
            assert sum(len(report.findall(text)) for text in texts) + queued == 1, "a report is lost or doubled"
    before = State(id, state.agent_id)
    for event in history:
        assert not isinstance(event, events.LlmRequest) or event.message_count == len(
            simulation.transcript(id, event.turn)
        )
        if isinstance(event, events.RunCompleted) and before.has_unread_input:
            assert before.run.caller.waits_for, "only its caller can end a run that has input to read"
        assert not (isinstance(event, events.RunStarted) and before.closed), "a child that had finished ran again"
        before = apply(before, event)


def check_fallbacks(simulation, history):
    """Each charge names the model that was called, and has its price. A round tries no model twice."""
    failed, spent = set(), set()
    for event, following in zip(history, [*history[1:], None], strict=True):
        match event:
            case events.RunStarted():
                own_model = event.origin.model
            case events.LlmRequest() | events.CompactionRequested():
                called = event.fallback.model if event.fallback else own_model
                assert getattr(event, "model", called) == called
                is_unsent = isinstance(following, events.TaskLost) and following.cause == "unsent"
                assert called not in failed or is_unsent, "a round tries a model twice"
                assert called == own_model or called not in spent, "a step tries a fallback that can't succeed"
            case events.LlmResponse() | events.Compacted() | events.AttemptCharged():
                assert (event.fallback.model if event.fallback else own_model) == called
                assert event.cost == simulation.config.model_spec(called).price.cost(event.usage, simulation.now)
            case events.ModelFailed():
                assert event.failed.model == called
                failed.add(called)
                spent |= {called} if event.failed.retry_at is None else set()
            case events.Retry():
                failed = set()
        if isinstance(event, events.RunStarted | events.LlmResponse):
            failed, spent = set(), set()


def check_side_effects(history):
    """A payment goes out again only if it never left, or a person said so."""
    payments = {event.tool_call_id for event in history if isinstance(event, events.ToolCall) and event.name == "pay"}
    latest = {}
    for event in history:
        if (call_id := getattr(event, "tool_call_id", None)) in payments:
            if isinstance(event, events.TaskSent) and event.attempt > 1:
                assert (
                    isinstance(before := latest[call_id], events.CallApproved | events.AskClosed)
                    or before.cause == "unsent"
                )
                assert getattr(before, "outcome", "approved") == "approved"
            if not isinstance(event, events.SharesCounted | events.SharesReturned):
                latest[call_id] = event


def check_approvals(simulation, id):
    """Where the agent's own policy gates payments, none goes out before a person has approved it."""
    (layer,) = simulation.config.agents[simulation.states[id].agent_id].layers
    if any(rule.tool == "pay" for rule in layer.policy.rules):
        history = [event for _, event in simulation.events[id]]
        unapproved = {
            event.tool_call_id for event in history if isinstance(event, events.ToolCall) and event.name == "pay"
        }
        for event in history:
            if isinstance(event, events.CallApproved):
                unapproved.discard(event.tool_call_id)
            elif isinstance(event, events.TaskSent) or (isinstance(event, events.ToolCall) and event.sent):
                assert event.tool_call_id not in unapproved


@pytest.mark.parametrize("first_seed", range(0, SEEDS, 100))
def test_state_is_the_fold_each_call_gets_one_result_and_each_run_ends_once(first_seed):
    seen, quorums = set(), 0
    for seed, with_fallbacks in histories(range(first_seed, first_seed + 100)):
        try:
            check_history(simulation := play(seed, with_fallbacks))
        except Exception as error:
            error.add_note(f"seed {seed}, {with_fallbacks=}")
            raise
        seen |= {type(event) for log in simulation.events.values() for _, event in log}
        quorums += simulation.quorums_checked
    seen.add(events.UserBudgetReserved)  # test_user_budgets.py has histories of its own.
    assert quorums, "no call with a quorum went out"
    assert first_seed or seen == set(events.TYPE_OF) - FORKS, "the simulation no longer reaches every kind of event"


def test_a_seed_decides_the_whole_history():
    assert play(7, True).events == play(7, True).events


@pytest.mark.parametrize("seed", [13599, 14376])
def test_a_round_ends_when_its_last_fallback_becomes_unusable(seed):
    check_history(play(seed, with_fallbacks=True))
