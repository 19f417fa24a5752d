"""The page "What the model saw": the request of one step, exactly as it was sent."""

from typing import Any, NamedTuple

from handrail.wire import to_json
from handrail_server.dashboard.pages.base.responses import Download, Page, Partial
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.components.payloads import Payload, full_text_page, full_text_partial, raw_payload
from handrail_server.dashboard.pages.files.presenters import ShownFile, files_in_message
from handrail_server.runs.queries import access
from handrail_server.runs.queries.step_request import request_at

_MESSAGES_PER_PAGE = 40


class SentMessage(NamedTuple):
    number: int
    role: str
    tool: str
    content: Payload | None
    calls: Payload | None
    files: list[ShownFile]


def step_request(visit: Visit, id: int, number: int) -> Page:
    run = access.get_run(visit.tenant, id)
    if "part" in visit.query:
        text, up_label = part_partial(visit, id, number), f"Run #{id}, step {number}"
        return full_text_page(text, "Part of the request", "runs", up=visit.path, up_label=up_label)
    request = request_at(run, number)
    count = len(request["messages"])
    last = min(visit.number("through") or count, count)
    first = max(last - _MESSAGES_PER_PAGE, 0) + 1

    def shown(name: str, *, is_code: bool = True) -> Payload | None:
        value = _part_of(request, name)
        return raw_payload(value, f"{visit.path}?part={name}", is_code=is_code) if value else None

    def message(position: int, sent: dict[str, Any]) -> SentMessage:
        content = shown(f"{position}.content", is_code=sent["role"] == "tool")
        calls = shown(f"{position}.tool_calls")
        return SentMessage(position, sent["role"], sent.get("name", ""), content, calls, files_in_message(sent))

    context = {
        "run": run,
        "step": number,
        "sent": request,
        "system_prompt": shown("system_prompt", is_code=False),
        "tools": shown("tools"),
        "settings": shown("settings"),
        "sent_messages": [message(position, request["messages"][position - 1]) for position in range(first, last + 1)],
        "count": count,
        "earlier": first - 1,
        "later": last + _MESSAGES_PER_PAGE if last < count else None,
        "previous_step": number - 1 if number - 1 > (run.forked_from_step or 0) else None,
        "next_step": number + 1 if number < run.step else None,
    }
    return Page("runs/step_request.html", f"Step {number} of run #{id}", "runs", context)


def part_partial(visit: Visit, id: int, number: int) -> Partial:
    """The full text of one part of the request, which the page had left out."""
    request = request_at(access.get_run(visit.tenant, id), number)
    name = visit.query.get("part", "")
    return full_text_partial(visit, {name: _part_of(request, name)})


def download(visit: Visit, id: int, number: int) -> Download:
    request = request_at(access.get_run(visit.tenant, id), number)
    return Download(f"run-{id}-step-{number}.json", "application/json", [to_json(request)])


def _part_of(request: dict[str, Any], name: str) -> Any:
    """`name` is a key of the request, or `NUMBER.KEY` for a key of one of its messages."""
    number, _, key = name.partition(".")
    if 0 < (position := number_or_zero(number)) <= len(request["messages"]):
        return request["messages"][position - 1].get(key)
    return request.get(name)
