"""What a parent hears from its children, and the calls that wait for them."""

from collections import Counter

from msgspec.structs import replace

from handrail.wire import to_json
from handrail_server.runs.engine.calls import call_counts
from handrail_server.runs.engine.children import reports
from handrail_server.runs.engine.core import events as e
from handrail_server.runs.engine.core import run_end
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.effects import SendInput
from handrail_server.runs.engine.core.inputs import ChildChanged, ChildEnded, ParentWaiting
from handrail_server.runs.engine.core.state import BusyChild, Call, ChildReport, Run
from handrail_server.runs.engine.core.waits import OnChild, OnChildren, OnTimer

_INTERRUPTED = "A sub-agent has a question for you"


def note_change(t: DecisionContext, input: ChildChanged) -> None:
    if (child := _busy_child(t, input.child_id, input.run_id)) is None:
        return
    if child.parked != input.parked:
        t.record(e.SubagentWaiting(input.child_id, child.run_id, input.parked))
    if input.question is not None and child.question is None:
        report = ChildReport(input.child_id, child.run_id, child.name, "awaiting_parent", question=input.question)
        t.record(e.SubagentAsked(report))
    elif input.question is None and child.question is not None:
        t.record(e.SubagentAnswered(input.child_id, child.run_id))


def take_ending(t: DecisionContext, input: ChildEnded) -> None:
    report = input.report
    if _busy_child(t, report.child_id, report.run_id) is None:
        return
    on = OnChild(report.child_id)
    waiting = next((call for call in t.run.calls if call.on == on), None)
    queued = None if waiting else reports.shortened(t, report)
    calls = call_counts.of_child(t.world.conversation, t.run.origin.root_id, report.child_id, report.run_id)
    t.record(e.SubagentEnded(report.child_id, report.run_id, report.status, queued, calls or None))
    if waiting:
        reports.give(t, waiting, report)
    is_fatal = report.status == "failed" and report.advice is None and not t.definition.children.contain_errors
    if is_fatal and t.run.cancelled_by is None:
        run_end.fail(t, f"Its child '{report.name}' (run {report.run_id}) failed: {report.error}", "child_failed")


def end_waits(t: DecisionContext) -> None:
    """Give each call that waits for children its result, if it is due.

    A child's question ends every such wait, and every timer. That is why no wait can deadlock.
    """
    if (run := t.live_run) is None:
        return
    asked = run.cancelled_by is None and any(report.question is not None for report in t.state.reports)
    for call in run.calls:
        if isinstance(call.on, OnChild) and (asked or call.on.child_id not in run.children):
            _end_sync_wait(t, call, call.on.child_id)
        elif isinstance(call.on, OnChildren) and (asked or _is_due(run, call.on, t.world.now)):
            _end_wait(t, call, call.on)
        elif isinstance(call.on, OnTimer) and asked:
            t.give_result(call, f"{_INTERRUPTED}, so the wait ended early.")


def hold_question_timers(t: DecisionContext, before: Run | None) -> None:
    """A child's wait for its parent's answer doesn't run out while the parent waits for a person."""
    if (run := t.live_run) is None or not run.children:
        return
    if not (asking := [id for id, child in run.children.items() if child.question]):
        return
    parked, was_parked = run.waits_for_person, before is not None and before.waits_for_person
    for child_id in asking:
        known = before is not None and child_id in before.children and before.children[child_id].question is not None
        if parked != (was_parked and known):
            t.effects.append(SendInput(child_id, ParentWaiting(parked)))


def _busy_child(t: DecisionContext, child_id: int, run_id: int) -> BusyChild | None:
    child = t.run.children.get(child_id)
    return child if child and child.run_id == run_id else None


def _is_due(run: Run, wait: OnChildren, now: int) -> bool:
    busy = [run.children[id] for id in wait.child_ids if id in run.children]
    if not busy or wait.until <= now or any(child.question is not None for child in busy):
        return True
    return wait.mode == "any" and len(busy) < len(wait.child_ids)


def _end_sync_wait(t: DecisionContext, call: Call, child_id: int) -> None:
    report = reports.find_child(t, child_id)
    assert report
    if report.question is not None and any(queued.run_id == report.run_id for queued in t.state.reports):
        t.record(e.ReportsRead((report.run_id,)))
    if child_id in t.run.children and report.question is None:
        report = replace(report, note=f"{_INTERRUPTED}. This one goes on in the background, and will report.")
    reports.give(t, call, report)


def _end_wait(t: DecisionContext, call: Call, wait: OnChildren) -> None:
    """The ids that are no child's are found among the call's arguments."""
    unread: dict[int, list[ChildReport]] = {}
    for report in reports.take(t, wait.child_ids):  # A child that was continued may have one for each run.
        unread.setdefault(report.child_id, []).append(report)
    entries: list[object] = []
    counts = Counter(finished=0, running=0, unknown=0)
    for child_id in dict.fromkeys(map(int, call.arguments["child_ids"])):
        known = child_id in wait.child_ids
        counts["unknown" if not known else "running" if child_id in t.run.children else "finished"] += 1
        now = reports.find_child(t, child_id) if known else None
        entries += unread.get(child_id, ())
        if now is None:
            entries.append({"child_id": child_id, "status": "unknown"})
        elif all(report.run_id != now.run_id for report in unread.get(child_id, ())):
            delivered = "Its report was delivered earlier. status returns its result."
            entries.append(now if child_id in t.run.children else replace(now, note=delivered))
    t.give_result(call, to_json({**counts, "children": entries}), cut=False)
