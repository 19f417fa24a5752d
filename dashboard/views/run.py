"""One run: why it is in its state, what it cost, its tree, and four views of what it did."""

from typing import Any

import msgspec

from handrail_server.dashboard.views.drafts import Form
from handrail_server.dashboard.views.page import Done, Page, Writing
from handrail_server.dashboard.views.shown.asks import show_ask
from handrail_server.dashboard.views.shown.costs import Spent, read_gauges
from handrail_server.dashboard.views.shown.events import read_events
from handrail_server.dashboard.views.shown.offshoots import read_offshoots, read_retries
from handrail_server.dashboard.views.shown.questions import show_question
from handrail_server.dashboard.views.shown.reasons import reason_for
from handrail_server.dashboard.views.shown.summary import show_summary
from handrail_server.dashboard.views.shown.transcript import read_transcript, reply_at
from handrail_server.dashboard.views.shown.tree import Tree, read_tree
from handrail_server.dashboard.views.shown.waterfall import read_waterfall
from handrail_server.dashboard.views.visit import Visit
from handrail_server.runs import access, deciding, messaging
from handrail_server.runs.engine.state import State
from handrail_server.runs.models import Run
from handrail_server.runs.outlook import open_asks_under
from handrail_server.tenants.refusals import Conflict
from handrail_server.tenants.roles import Permission

_TURNS_PER_PAGE = 20
_ASKS_SHOWN = 5
_TABS = {
    "transcript": "run/turns.html",
    "summary": "run/summary.html",
    "timeline": "run/timeline.html",
    "events": "run/events.html",
}


def run(visit: Visit, id: int) -> Page:
    run = access.get_run(visit.tenant, id)
    conversation = msgspec.json.decode(run.conversation.state, type=State)
    live = conversation.live_run
    if live is None or live.id != id:
        live = None
        if run.ended_at is None:  # It is queued, or it ended between the two reads.
            run = access.get_run(visit.tenant, id)
    tree = read_tree(visit, run)
    asks = open_asks_under(run) if tree.outlook.waiting_for else []
    tab = asked if (asked := visit.query.get("tab", "")) in _TABS else "transcript"
    context: dict[str, Any] = {
        "run": run,
        "tree": tree,
        "state": tree.outlook.state,
        "reason": reason_for(run, tree.outlook, conversation),
        "gauges": read_gauges(run, conversation, tree.spent),
        "offshoots": read_offshoots(visit, run),
        "retry": read_retries(visit, [id]).get(id) if run.state in ("failed", "cancelled") else None,
        "conversation_is_live": conversation.live_run is not None,
        "asks": [show_ask(visit, ask) for ask in asks[:_ASKS_SHOWN]],
        "more_asks": len(asks[_ASKS_SHOWN:]),
        "question": show_question(visit, run, live),
        "can_be_steered": live is not None and live.cancelled_by is None,
        "steer_draft": visit.draft.of("steer"),
        "follow_up_draft": visit.draft.of("follow-up"),
        "tab": tab,
        "tab_template": _TABS[tab],
        "tabs": [(name, visit.url("run", id, tab=name != "transcript" and name)) for name in _TABS],
        **_neighbours(run),
        **_tab(visit, run, tree, tab),
    }
    shows_the_end = tab == "transcript" and context["transcript"].is_latest
    return Page(
        "run/page.html",
        f"{run.name} #{run.id}",
        "runs",
        context,
        ("run/head.html", "run/tree.html", "run/dock.html", _TABS[tab]),
        tree=run.root_run_id,
        streamed_run=run.id if tab == "transcript" else None,
        writing=Writing.by(live, tree.outlook) if shows_the_end else None,
    )


def cancel(visit: Visit, form: Form, id: int) -> Done:
    try:
        deciding.cancel_run(visit.actor, id, force=bool(form["force"]))
    except Conflict as ended:
        return Done(visit.url("run", id), ended.message, failed=True)
    return Done(visit.url("run", id))


def delete_conversation(visit: Visit, form: Form, id: int) -> Done:
    visit.actor.require(Permission.OPERATE)
    run = access.get_run(visit.tenant, id)
    try:
        if (key := run.conversation.key) is None:
            raise Conflict(f"A child is deleted with the conversation of its root, which is run {run.root_run_id}.")
        messaging.delete_conversation(visit.actor, run.agent, key)
    except Conflict as refusal:
        return Done(visit.url("run", id), refusal.message, failed=True)
    return Done(visit.url("runs"), f"Deleted the conversation {key}.")


def _neighbours(run: Run) -> dict[str, int | None]:
    ids = Run.objects.filter(conversation_id=run.conversation_id).order_by("id").values_list("id", flat=True)
    return {"earlier_run": ids.filter(id__lt=run.id).last(), "later_run": ids.filter(id__gt=run.id).first()}


def _tab(visit: Visit, run: Run, tree: Tree, tab: str) -> dict[str, Any]:
    match tab:
        case "summary":
            return {"summary": show_summary(visit, run, tree.outlook), "own": Spent.by(run)}
        case "timeline":
            return {"waterfall": read_waterfall(visit, run, tree)}
        case "events":
            return {"events": read_events(visit, run)}
    through = visit.number("through") or ("step" in visit.query and reply_at(run, visit.number("step")))
    return {"transcript": read_transcript(visit, run, _TURNS_PER_PAGE, through, pages_calls=True)}
