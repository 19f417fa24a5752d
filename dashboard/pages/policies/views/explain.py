"""The Explain tab: the verdict that a call would get, and why. The call is in the URL, so the page can be shared."""

import re
from typing import Any, NamedTuple

from handrail_server.agents.config.cache import current_config
from handrail_server.agents.config.snapshot import Config
from handrail_server.dashboard.pages.base.forms import parsing
from handrail_server.dashboard.pages.base.forms.drafts import Draft, draft_with_errors
from handrail_server.dashboard.pages.base.forms.parsing import read_json_field
from handrail_server.dashboard.pages.base.responses import Page
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.components.next_step import next_step
from handrail_server.policies import descriptions
from handrail_server.runs.policy_preview.dry_run import known_tools
from handrail_server.runs.policy_preview.explain import Reason, SupposedCall, explain
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import parse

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
            found = explain(visit.actor, _read_call(visit, config))
        except Invalid as error:
            context["draft"] = draft_with_errors(_FORM, query, error, _FIELDS)
        else:
            terms = found.model_dump(include={"expires_after", "valid_for"}) if found.verdict == "ask" else {}
            context |= {
                "explanation": found,
                "winner": _show_reason(visit, config, found.decided_by),
                "overridden": [_show_reason(visit, config, reason) for reason in found.others],
                "durations": {key: descriptions.format_duration(seconds) for key, seconds in terms.items() if seconds},
            }
    return Page("policies/explain.html", "Explain a call", "policies", context)


def _read_call(visit: Visit, config: Config) -> SupposedCall:
    query = visit.query
    arguments = read_json_field("arguments", query.get("arguments", "").strip() or "{}")
    typed = query.get("ancestors", "").strip()
    ancestors = [typed] if typed in config.agents_by_name else [name for name in typed.split(",") if name.strip()]
    call = {"agent": query["agent"], "tool": query["tool"], "arguments": arguments, "ancestors": ancestors}
    return parse(SupposedCall, call | {"calls_made": _calls_made(query["tool"], query.get("calls_made", "").strip())})


def _calls_made(tool: str, typed: str) -> dict[str, int | None]:
    """Reads `refund: 2, lookup: 1`. A number alone counts calls of the tool that is being explained."""
    if ":" not in typed:
        return {tool: parsing.whole_number("calls_made", typed)} if typed else {}
    pairs = (part.partition(":") for part in re.split(r",(?!\d{3}\b)", typed) if part.strip())
    return {name.strip(): parsing.whole_number("calls_made", count) for name, _, count in pairs}


def _show_reason(visit: Visit, config: Config, reason: Reason) -> ShownReason:
    agent = config.agents_by_name.get(reason.layer.partition(":")[2])
    url = visit.url("agent-policy", agent.id) if agent else ""
    if reason.layer in ("installation", "tenant"):
        url = visit.url(f"{reason.layer}-policy")
    rule = descriptions.describe_calls(reason.rule.model_dump(mode="json")) if reason.rule else ""
    return ShownReason(reason.verdict, reason.text, rule, url)
