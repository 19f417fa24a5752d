"""All of a text that its page left out: as a part when it is opened, or as a page of its own without script."""

from typing import Any

from handrail_server.dashboard.views.page import Page, Part
from handrail_server.dashboard.views.shown.payloads import pretty
from handrail_server.dashboard.views.visit import Visit
from handrail_server.runs import access, history
from handrail_server.tenants.refusals import NotFound


def event_part(visit: Visit, id: int, sequence: int) -> Part:
    """The parameter `part` is `text` for its message, `output` for a run's result, or a call's id for its arguments."""
    run = access.get_run(visit.tenant, id)
    rows = history.list_events(run).filter(sequence=sequence) if sequence <= run.last_sequence else []
    if not (events := history.show_events(run, rows)):
        raise NotFound("The run has no event with that number.")
    body = events[0].payload
    parts = {call["id"]: call["arguments"] for call in body.get("tool_calls", ())}
    text = run.user_message if events[0].event_type == "run_queued" else body.get("content", body.get("summary"))
    return _whole(visit, {**parts, "": body, "text": text, "output": body.get("output")})


def event_page(visit: Visit, id: int, sequence: int) -> Page:
    context = {**event_part(visit, id, sequence).context, "up": visit.url("run", id), "up_label": f"Run #{id}"}
    context["in_place"] = f"{visit.url('run', id, tab='events', at=sequence)}#event-{sequence}"
    return Page("whole_text/page.html", f"Event {sequence}", "runs", context)


def ask_part(visit: Visit, id: int) -> Part:
    ask = access.get_ask(visit.tenant, id)
    texts = {"question": ask.question, "answer": ask.answer}
    return _whole(visit, {**texts, "arguments": ask.arguments, "edit": ask.edited_arguments})


def ask_page(visit: Visit, id: int) -> Page:
    context = {**ask_part(visit, id).context, "up": visit.url("ask", id), "up_label": f"Ask #{id}"}
    return Page("whole_text/page.html", visit.query["part"].capitalize(), "inbox", context)


def _whole(visit: Visit, parts: dict[str, Any]) -> Part:
    if (value := parts.get(visit.query.get("part", ""))) is None:
        raise NotFound("It has no such part.")
    return Part("whole_text/text.html", {"text": pretty(value)})
