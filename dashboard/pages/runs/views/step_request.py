"""What the model saw at one step of a run: the request exactly as it was sent."""

from typing import Any, NamedTuple

from handrail.wire import to_json
from handrail_server.dashboard.pages.base.responses import Download, Page, Partial
from handrail_server.dashboard.pages.base.visit import Visit, number_or_zero
from handrail_server.dashboard.pages.components.payloads import Payload, payload, pretty
from handrail_server.runs.queries import access
from handrail_server.runs.queries.step_request import request_at
from handrail_server.tenants.base.errors import NotFound

_MESSAGES_PER_PAGE = 40


class SentMessage(NamedTuple):
    number: int
    role: str
    tool: str
    content: Payload | None
    calls: Payload | None


def step_request(visit: Visit, id: int, number: int) -> Page:
    run = access.get_run(visit.tenant, id)
    if "part" in visit.query:
        context = {**part_partial(visit, id, number).context, "up": visit.path, "up_label": f"Run #{id}, step {number}"}
        return Page("whole_text/page.html", "Part of the request", "runs", context)
    request = request_at(run, number)
    count = len(request["messages"])
    last = min(visit.number("through") or count, count)
    first = max(last - _MESSAGES_PER_PAGE, 0) + 1

    def shown(name: str, *, is_code: bool = True) -> Payload | None:
        value = _part_of(request, name)
        return payload(value, f"{visit.path}?part={name}", is_code=is_code) if value else None

    def message(at: int, sent: dict[str, Any]) -> SentMessage:
        content = shown(f"{at}.content", is_code=sent["role"] == "tool")
        return SentMessage(at, sent["role"], sent.get("name", ""), content, shown(f"{at}.tool_calls"))

    context = {
        "run": run,
        "step": number,
        "sent": request,
        "system_prompt": shown("system_prompt", is_code=False),
        "tools": shown("tools"),
        "settings": shown("settings"),
        "sent_messages": [message(at, request["messages"][at - 1]) for at in range(first, last + 1)],
        "count": count,
        "earlier": first - 1,
        "later": last + _MESSAGES_PER_PAGE if last < count else None,
        "previous_step": number - 1 if number - 1 > (run.forked_from_step or 0) else None,
        "next_step": number + 1 if number < run.step else None,
    }
    return Page("run/step.html", f"Step {number} of run #{id}", "runs", context)


def part_partial(visit: Visit, id: int, number: int) -> Partial:
    request = request_at(access.get_run(visit.tenant, id), number)
    if (value := _part_of(request, visit.query.get("part", ""))) is None:
        raise NotFound("The request has no such part.")
    return Partial("whole_text/text.html", {"text": pretty(value)})


def download(visit: Visit, id: int, number: int) -> Download:
    request = request_at(access.get_run(visit.tenant, id), number)
    return Download(f"run-{id}-step-{number}.json", "application/json", [to_json(request)])


def _part_of(request: dict[str, Any], name: str) -> Any:
    """A key of the request, or `NUMBER.KEY` for one of a message."""
    number, _, key = name.partition(".")
    if 0 < (at := number_or_zero(number)) <= len(request["messages"]):
        return request["messages"][at - 1].get(key)
    return request.get(name)
