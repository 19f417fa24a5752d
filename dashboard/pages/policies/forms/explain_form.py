"""The form of the Explain tab. It is sent with GET, so that an explanation has an address."""

import re
from collections.abc import Mapping
from typing import Any

from django.http import QueryDict

from handrail_server.agents.config.snapshot import Config
from handrail_server.dashboard.pages.base.forms import fields, parsing
from handrail_server.dashboard.pages.base.forms.form import Form
from handrail_server.dashboard.pages.policies import tool_arguments
from handrail_server.dashboard.pages.policies.forms.rule_form import AmountField
from handrail_server.policies.tool_patterns import HOOK_SOURCE
from handrail_server.runs.policy_preview.dry_run import known_tools
from handrail_server.runs.policy_preview.explain import SupposedCall
from handrail_server.tenants.base.schemas import parse

_SOURCES = fields.MultiPickerField(
    "Has read text from", optional=True, mono=True, placeholder="Nothing", hint="Tools, or `@hook` for a hook's body."
)


class ExplainForm(Form):
    agent = fields.PickerField("Agent", placeholder="Search agents", required=True)
    tool = fields.PickerField("Tool", placeholder="Search tools", required=True, mono=True, attrs={"data-tool": True})
    arguments = fields.Field(
        "Arguments", rows=7, mono=True, optional=True, hint="JSON. Picking a tool fills in an example from its schema."
    )
    for_caller = fields.SwitchField(
        "The caller executes this tool",
        hint="For a served agent or a program that brings its own tools. Type any name.",
    )
    ancestors = fields.PickerField(
        "Launched below",
        optional=True,
        hint="The agents above this one, starting with the root. For several, write `lead, researcher`.",
        attrs={"list": "field-agent-choices"},
    )
    calls_made = fields.Field(
        "Earlier calls",
        optional=True,
        placeholder="0",
        hint="How often this conversation has called the tool. For several tools, write `refund: 2, lookup: 1`.",
    )
    sources = _SOURCES
    user = fields.Field("End user", optional=True, placeholder="None", hint="For a total that is kept per user.")
    total_before = AmountField(
        "Totals stand at", optional=True, placeholder="Their real values", hint="Before this call."
    )

    def __init__(self, config: Config, query: Mapping[str, str]) -> None:
        """An address without `arguments` gets the tool's example."""
        example, given = tool_arguments.example_text(config, query.get("tool", "")), QueryDict(mutable=True)
        given.update({"arguments": example, **query})
        initial = given.dict() | {"sources": _SOURCES.split(query.get("sources", ""))}
        super().__init__(given if query.get("agent") and query.get("tool") else None, initial=initial)
        self._agents = config.agents_by_name
        self.set_choices("agent", [(name, each.definition.description) for name, each in self._agents.items()])
        tools = sorted((name, tool.description) for name, tool in known_tools(config).items())
        self.set_choices("tool", tools)
        self.set_choices("sources", [(HOOK_SOURCE, "The body of a hook's request"), *tools])
        self.fields["arguments"].widget.attrs["placeholder"] = example

    def read(self) -> SupposedCall:
        """Raises `Invalid`."""
        typed: dict[str, Any] = self.cleaned_data
        above = typed["ancestors"]
        call = {
            "arguments": parsing.read_json_field("arguments", typed["arguments"].strip() or "{}"),
            "ancestors": [above] if above in self._agents else [name for name in above.split(",") if name.strip()],
            "calls_made": _calls_made(typed["tool"], typed["calls_made"]),
            "user": typed["user"] or None,
        }
        return parse(SupposedCall, typed | call)


def _calls_made(tool: str, typed: str) -> dict[str, int | None]:
    """Reads `refund: 2, lookup: 1`. A number alone counts calls of the tool that is being explained."""
    if ":" not in typed:
        return {tool: parsing.whole_number("calls_made", typed)} if typed else {}
    pairs = (part.partition(":") for part in re.split(r",(?!\d{3}\b)", typed) if part.strip())
    return {name.strip(): parsing.whole_number("calls_made", count) for name, _, count in pairs}
