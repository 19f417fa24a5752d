"""The page of one run with its tabs, cancelling the run, deleting its conversation, and exporting its events."""

from collections.abc import Iterator
from typing import Any

import msgspec
from django.http import QueryDict

from handrail.wire import to_json
from handrail_server.dashboard.pages.base.forms import submissions
from handrail_server.dashboard.pages.base.responses import Download, Page, Partial, Redirect, StreamedCall
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.costs import RunUsage, limit_gauges
from handrail_server.dashboard.pages.components.payloads import full_text_page, full_text_partial
from handrail_server.dashboard.pages.files.presenters import group_by_source
from handrail_server.dashboard.pages.inbox.presenters.asks import show_ask
from handrail_server.dashboard.pages.runs.forms import AnswerForm, FollowUpForm, SteerForm
from handrail_server.dashboard.pages.runs.presenters.children import show_question
from handrail_server.dashboard.pages.runs.presenters.controls import controls_for
from handrail_server.dashboard.pages.runs.presenters.events import read_events
from handrail_server.dashboard.pages.runs.presenters.feedback import show_feedback
from handrail_server.dashboard.pages.runs.presenters.forks import read_forks, read_retries
from handrail_server.dashboard.pages.runs.presenters.status_line import status_line_for
from handrail_server.dashboard.pages.runs.presenters.summary import show_summary
from handrail_server.dashboard.pages.runs.presenters.timeline import read_timeline
from handrail_server.dashboard.pages.runs.presenters.transcript import read_transcript, read_transcript_from, reply_at
from handrail_server.dashboard.pages.runs.presenters.tree import Tree, read_tree
from handrail_server.runs.actions import control, deletion
from handrail_server.runs.engine.core.state import State
from handrail_server.runs.evals.recordings import seems_replayable
from handrail_server.runs.files.queries import files_of_run
from handrail_server.runs.models import Run
from handrail_server.runs.queries import access, history
from handrail_server.runs.queries.status import open_asks_under
from handrail_server.tenants.base.errors import Conflict, NotFound
from handrail_server.tenants.roles import Permission

_TURNS_PER_PAGE = 20
_ASKS_SHOWN = 5
_TABS = {
    "transcript": "runs/detail/transcript.html",
    "summary": "runs/detail/summary.html",
    "timeline": "runs/detail/timeline.html",
    "files": "runs/detail/files.html",
    "events": "runs/detail/events.html",
}
_EXPORT_BATCH = 50


def run_detail(visit: Visit, id: int) -> Page:
    run = access.get_run(visit.tenant, id)
    conversation = msgspec.json.decode(run.conversation.state, type=State)
    live = conversation.live_run
    if live is None or live.id != id:
        live = None
        if run.ended_at is None:  # The run is queued, or it ended after its row was read.
            run = access.get_run(visit.tenant, id)
    tree = read_tree(visit, run)
    asks = open_asks_under(run) if tree.run_status.waiting_for else []
    tab = asked if (asked := visit.query.get("tab", "")) in _TABS else "transcript"
    controls, adjacent = controls_for(visit, run, conversation, has_open_asks=bool(asks)), _adjacent_runs(run)
    context: dict[str, Any] = {
        "run": run,
        "tree": tree,
        "state": tree.run_status.state,
        "status_line": status_line_for(run, tree.run_status, conversation),
        "gauges": limit_gauges(run, conversation, tree.spent),
        "forks": read_forks(visit, run),
        "retry": read_retries(visit, [id]).get(id) if run.state in ("failed", "cancelled") else None,
        "has_callers_history": _has_callers_history(run, conversation),
        "conversation_is_live": conversation.live_run is not None,
        "asks": [show_ask(visit, ask) for ask in asks[:_ASKS_SHOWN]],
        "more_asks": len(asks[_ASKS_SHOWN:]),
        "question": show_question(visit, run, live),
        "controls": controls,
        "fits_suite": seems_replayable(run) and not run.agent.removed_at,
        "steer_form": SteerForm.shown(visit, controls.steer),
        "answer_form": AnswerForm.shown(visit, controls.answer),
        "follow_up_form": FollowUpForm.shown(visit, None if adjacent["later_run"] else controls.follow_up),
        "tab": tab,
        "tab_template": _TABS[tab],
        "tabs": [(name, visit.url("run", id, tab=name != "transcript" and name)) for name in _TABS],
        **adjacent,
        **_tab_context(visit, run, tree, tab),
    }
    shows_the_end = tab == "transcript" and context["transcript"].is_latest
    context["feedback"] = show_feedback(visit, [run]).get(id) if shows_the_end else None
    return Page(
        "runs/detail/page.html",
        f"{run.name} #{run.id}",
        "runs",
        context,
        ("runs/detail/head.html", "runs/detail/tree.html", "runs/detail/dock.html", _TABS[tab]),
        # Someone who has read forwards to the end now follows the run, however many turns it adds.
        pinned={"follow": 1} if shows_the_end and context["reads_forwards"] else {},
        tree=run.root_run_id,
        streamed_run=run.id if tab == "transcript" else None,
        writing=StreamedCall.of(live, tree.run_status) if shows_the_end else None,
    )


def cancel(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    try:
        control.cancel_run(visit.actor, id, bool(posted.get("force")), submissions.idempotency_key(visit, posted))
    except Conflict as error:
        return Redirect(visit.url("run", id), error.message, failed=True)
    return Redirect(visit.url("run", id))


def delete_conversation(visit: Visit, posted: QueryDict, id: int) -> Redirect:
    visit.actor.require(Permission.OPERATE)
    run = access.get_run(visit.tenant, id)
    try:
        if (key := run.conversation.key) is None:
            raise Conflict(f"A child is deleted with the conversation of its root, which is run {run.root_run_id}.")
        deletion.delete_conversation(visit.actor, run.agent, key)
    except Conflict as error:
        return Redirect(visit.url("run", id), error.message, failed=True)
    return Redirect(visit.url("runs"), f"Deleted the conversation {key}.")


def export_events(visit: Visit, id: int) -> Download:
    """A file with one event on each line, as JSON."""
    return Download(f"run-{id}-events.jsonl", "application/jsonl", _event_lines(access.get_run(visit.tenant, id)))


def event_text_partial(visit: Visit, id: int, sequence: int) -> Partial:
    """The full text of an event, which the run's page had left out.

    The query parameter `part` picks it: `text` for the message, `output` for the run's result, `arguments` for those
    that an approver edited, a call's id for its arguments, or `ID.result` for the result that a `finish` was given.
    Without `part`, it is the whole event.
    """
    run = access.get_run(visit.tenant, id)
    rows = history.list_events(run).filter(sequence=sequence) if sequence <= run.last_sequence else []
    if not (events := history.serialize_events(run, rows)):
        raise NotFound("The run has no event with that number.")
    body = events[0].payload
    parts = {"": body, "output": body.get("output"), "arguments": body.get("arguments")}
    for call in body.get("tool_calls", ()):
        parts |= {call["id"]: call["arguments"], f"{call['id']}.result": call["arguments"].get("result")}
    text = run.user_message if events[0].event_type == "run_queued" else body.get("content", body.get("summary"))
    return full_text_partial(visit, {**parts, "text": text})


def event_text(visit: Visit, id: int, sequence: int) -> Page:
    text, up = event_text_partial(visit, id, sequence), visit.url("run", id)
    in_place = f"{visit.url('run', id, tab='events', at=sequence)}#event-{sequence}"
    return full_text_page(text, f"Event {sequence}", "runs", up=up, up_label=f"Run #{id}", in_place=in_place)


def _has_callers_history(run: Run, conversation: State) -> bool:
    has_caller = conversation.run is not None and conversation.run.caller is not None
    return has_caller and history.list_events(run).filter(type="history_given").exists()


def _adjacent_runs(run: Run) -> dict[str, int | None]:
    ids = Run.objects.filter(conversation_id=run.conversation_id).order_by("id").values_list("id", flat=True)
    return {"earlier_run": ids.filter(id__lt=run.id).last(), "later_run": ids.filter(id__gt=run.id).first()}


def _tab_context(visit: Visit, run: Run, tree: Tree, tab: str) -> dict[str, Any]:
    match tab:
        case "summary":
            return {"summary": show_summary(visit, run, tree.run_status), "own_usage": RunUsage.of(run)}
        case "timeline":
            return {"timeline": read_timeline(visit, run, tree)}
        case "files":
            page = visit.paginate(files_of_run(run))
            return {"file_page": page, "file_groups": group_by_source(page)}
        case "events":
            return {"events": read_events(visit, run)}
    if start := visit.number("from") or ("from_step" in visit.query and reply_at(run, visit.number("from_step"))):
        transcript = read_transcript_from(visit, run, _TURNS_PER_PAGE, start, follows="follow" in visit.query)
        return {"transcript": transcript, "reads_forwards": True, "opens_at_end": False}
    through = visit.number("through") or ("step" in visit.query and reply_at(run, visit.number("step")))
    transcript = read_transcript(visit, run, _TURNS_PER_PAGE, through, paginate_calls=True)
    opens_at_end = (bool(through) or run.ended_at is None) and "turn" not in visit.query
    return {"transcript": transcript, "reads_forwards": False, "opens_at_end": opens_at_end}


def _event_lines(run: Run) -> Iterator[str]:
    for after in range(0, run.last_sequence, _EXPORT_BATCH):
        last = min(after + _EXPORT_BATCH, run.last_sequence)
        if not (batch := history.serialize_events(run, history.list_events(run, after).filter(sequence__lte=last))):
            raise NotFound("The run was deleted during its export.")
        yield from (f"{to_json(event)}\n" for event in batch)
