"""The verdict on a supposed call. The call is in the address, so an explanation can be passed on."""

import re
from typing import Any, NamedTuple

from handrail_server.agents.config import Config
from handrail_server.agents.config_cache import current_config
from handrail_server.dashboard.views import numbers
from handrail_server.dashboard.views.drafts import Draft, refused
from handrail_server.dashboard.views.page import Page
from handrail_server.dashboard.views.shown.next_step import next_step
from handrail_server.dashboard.views.typed_json import read_typed_json
from handrail_server.dashboard.views.visit import Visit
from handrail_server.policies import wording
from handrail_server.runs.explaining import Reason, SupposedCall, explain
from handrail_server.runs.supposing import known_tools
from handrail_server.tenants.refusals import Invalid
from handrail_server.tenants.strict import parse

_FORM = "explain"
_FIELDS = {name: name for name in SupposedCall.model_fields}


class ShownReason(NamedTuple):
    verdict: str
    text: str
    rule: str
    url: str


def explanation(visit: Visit) -> Page:
    config, query = current_config(visit.tenant.id), visit.query
    context: dict[str, Any] = {
        "tab": "policy-explain",
        "draft": Draft(_FORM, query),
        "example": '{"amount": 250}',
        "agents": [(name, name) for name in config.agents_by_name],
        "tools": [(name, name) for name in sorted(known_tools(config))],
        "next_step": None if config.agents_by_name else next_step(visit),
    }
    if query.get("agent") and query.get("tool"):
        try:
            found = explain(visit.actor, _supposed_call(visit, config))
        except Invalid as invalid:
            context["draft"] = refused(_FORM, query, invalid, _FIELDS)
        else:
            terms = found.model_dump(include={"expires_after", "valid_for"}) if found.verdict == "ask" else {}
            context |= {
                "found": found,
                "winner": _shown(visit, config, found.decided_by),
                "beaten": [_shown(visit, config, reason) for reason in found.others],
                "spans": {key: wording.span(seconds) for key, seconds in terms.items() if seconds},
            }
    return Page("policies/explain.html", "Explain a call", "policies", context)


def _supposed_call(visit: Visit, config: Config) -> SupposedCall:
    query = visit.query
    arguments = read_typed_json("arguments", query.get("arguments", "").strip() or "{}")
    above = query.get("ancestors", "").strip()
    ancestors = [above] if above in config.agents_by_name else [name for name in above.split(",") if name.strip()]
    call = {"agent": query["agent"], "tool": query["tool"], "arguments": arguments, "ancestors": ancestors}
    return parse(SupposedCall, call | {"calls_made": _calls_made(query["tool"], query.get("calls_made", "").strip())})


def _calls_made(tool: str, typed: str) -> dict[str, int | None]:
    """A number by itself counts the tool in question."""
    if ":" not in typed:
        return {tool: numbers.whole_number("calls_made", typed)} if typed else {}
    pairs = (part.partition(":") for part in re.split(r",(?!\d{3}\b)", typed) if part.strip())
    return {name.strip(): numbers.whole_number("calls_made", count) for name, _, count in pairs}


def _shown(visit: Visit, config: Config, reason: Reason) -> ShownReason:
    agent = config.agents_by_name.get(reason.layer.partition(":")[2])
    url = visit.url("agent-policy", agent.id) if agent else ""
    if reason.layer in ("installation", "tenant"):
        url = visit.url(f"{reason.layer}-policy")
    rule = wording.calls_in_words(reason.rule.model_dump(mode="json")) if reason.rule else ""
    return ShownReason(reason.verdict, reason.text, rule, url)
