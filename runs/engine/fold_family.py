"""The part of `apply` that is about a conversation's children, its parent, and the agents that its tree created."""

from typing import Any

from msgspec.structs import replace

from handrail_server.runs.engine import call_counts
from handrail_server.runs.engine import events as e
from handrail_server.runs.engine.state import Child, Report, Run, State
from handrail_server.runs.engine.waits import OnChild, OnChildren, OnParent


def apply_family(state: State, run: Run, event: e.FamilyEvent) -> State:
    match event:
        case e.SubagentLaunched():
            child = Child(event.child_run_id, event.name, sync=event.mode == "sync")
            run = replace(run, children=run.children | {event.child_id: child})
            run = run.with_call(event.tool_call_id, on=OnChild(event.child_id)) if child.sync else run
            state = replace(state, has_children=True)
        case e.SubagentWaiting():
            run = _with_child(run, event.child_id, parked=event.waiting)
        case e.SubagentAsked(report=report):
            run = _with_child(run, report.child_id, question=report.question)
            state = _with_report(state, report.run_id, report)
        case e.SubagentAnswered():
            state = _with_report(state, run.children[event.child_id].run_id, None)
            run = _with_child(run, event.child_id, question=None)
            run = run.with_call(event.waits_again, on=OnChild(event.child_id)) if event.waits_again else run
        case e.SubagentEnded():
            children = run.children.copy()
            del children[event.child_id]
            run = replace(run, children=children)
            state = _with_report(state, event.child_run_id, event.report)
            state = replace(state, calls_below=call_counts.add([state.calls_below, event.calls or {}]))
        case e.SubagentCallsCounted():
            state = replace(state, calls_below=call_counts.add([state.calls_below, event.calls]))
        case e.ReportsRead():
            read = set(event.child_run_ids)
            state = replace(state, reports=tuple(report for report in state.reports if report.run_id not in read))
        case e.WaitingForChildren():
            run = run.with_call(event.tool_call_id, on=OnChildren(event.child_ids, event.mode, event.until))
        case e.TurnEnded():
            run = replace(run, resting=True)
        case e.WaitingForParent():
            run = run.with_call(event.tool_call_id, on=OnParent(event.question, event.until))
            run = replace(run, questions_asked=run.questions_asked + 1)
        case e.ParentTimerMoved():
            asking = run.asking_parent
            assert asking
            run = run.with_call(asking[0].id, on=replace(asking[1], until=event.until, left_ms=event.left_ms))
        case e.AgentCreated(agent=agent):
            state = replace(state, agents=state.agents | {agent.name: agent})
        case e.AgentRemoved():
            state = replace(state, agents={name: agent for name, agent in state.agents.items() if name != event.name})
    return replace(state, run=run)


def _with_child(run: Run, child_id: int, **changes: Any) -> Run:
    return replace(run, children=run.children | {child_id: replace(run.children[child_id], **changes)})


def _with_report(state: State, child_run_id: int, report: Report | None) -> State:
    """A child's run has at most one report in the queue: its question, or its end."""
    others = [other for other in state.reports if other.run_id != child_run_id]
    return replace(state, reports=(*others, report) if report else tuple(others))
