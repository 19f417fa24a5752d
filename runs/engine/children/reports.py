"""What a parent reads about its children."""

from msgspec.structs import replace

from handrail.wire import to_json
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.engine.core.events import ReportsRead
from handrail_server.runs.engine.core.state import Call, ChildReport, State

NO_SUCH_CHILD = "you have no child with the id {}."


def find_child(t: DecisionContext, child_id: int) -> ChildReport | None:
    """How a direct child stands, or None. Every tool asks here first, so a foreign id reads like an unknown one."""
    child, own = t.run.children.get(child_id), child_state(t, child_id)
    if child:  # One that this very turn launched has no state yet.
        live = own.live_run if own else None
        status = live.state if live and live.id == child.run_id else "running"
        if child.question or status == "awaiting_parent":  # The parent knows of its answer before the child does.
            status = "awaiting_parent" if child.question else "running"
        return ChildReport(child_id, child.run_id, child.name, status, question=child.question)
    return ChildReport(child_id, own.run.id, own.run.origin.name, own.run.state) if own and own.run else None


def child_state(t: DecisionContext, child_id: int) -> State | None:
    found = t.world.conversation(t.run.origin.root_id, child_id)
    return found if found and found.run and found.run.origin.parent_id == t.state.id else None


def shortened(t: DecisionContext, report: ChildReport) -> ChildReport:
    limit = t.definition.children.max_result_chars

    def cut(text: str | None) -> str | None:
        if text is None or len(text) <= limit:
            return text
        how = f"status(child_id={report.child_id}, run_id={report.run_id})"
        whole = f"The stored result is whole, with {len(text)} characters, and {how} returns it."
        return f"{text[:limit]}\n[Cut here. {whole}]"

    return replace(report, output=cut(report.output), error=cut(report.error))


def take(t: DecisionContext, child_ids: tuple[int, ...] | None = None) -> list[ChildReport]:
    """Remove from the queue the reports of these children, or all. Each report is taken once."""
    wanted = None if child_ids is None else set(child_ids)
    taken = [report for report in t.state.reports if wanted is None or report.child_id in wanted]
    if taken:
        t.record(ReportsRead(tuple(report.run_id for report in taken)))
    return taken


def feed(t: DecisionContext) -> None:
    """Put the reports that no call has taken before the next request."""
    if t.state.reports and (taken := take(t)):
        t.receive("Reports from your sub-agents:\n" + "\n".join(map(to_json, taken)), sender="children")


def give(t: DecisionContext, call: Call, report: ChildReport) -> None:
    """A failure is a tool error, never a result, unless the child's agent has advice to stand in for it."""
    if report.advice is not None:
        t.give_result(call, report.advice)
        return
    report = replace(report, output=report.output and t.bounded(report.output))
    t.give_result(call, to_json(report), is_error=report.status in ("failed", "cancelled"), cut=False)
