"""An agent's definition as YAML, to read and to edit."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from handrail_server.agents import actions
from handrail_server.agents.definition import Definition
from handrail_server.agents.files.typed_yaml import read_typed_yaml
from handrail_server.agents.written import read_agent
from handrail_server.agents.yaml_text import InvalidYaml, write_yaml
from handrail_server.dashboard.views.agents.frame import framed
from handrail_server.dashboard.views.agents.saving import base_of, overtaken, saved
from handrail_server.dashboard.views.drafts import Draft, Form
from handrail_server.dashboard.views.page import Again, Done, Page
from handrail_server.dashboard.views.visit import Visit
from handrail_server.tenants.refusals import Invalid
from handrail_server.tenants.strict import changed_keys

_ALWAYS_SHOWN = ("name", "description", "system_prompt", "model", "tools")


def yaml_of(definition: Definition) -> str:
    """Without the many settings that are at their defaults."""
    whole, unusual = definition.model_dump(mode="json"), definition.model_dump(mode="json", exclude_defaults=True)
    return write_yaml({key: unusual.get(key, whole[key]) for key in whole if key in unusual or key in _ALWAYS_SHOWN})


def editor(visit: Visit, id: int) -> Page:
    agent, draft = actions.get_agent(visit.tenant, id), visit.draft.of("yaml")
    stored = {"yaml": yaml_of(Definition.model_validate(agent.definition)), "version": str(agent.version)}
    return framed(visit, agent, "yaml", {"draft": replace(draft, values={**stored, **draft.values})})


def save(visit: Visit, form: Form, id: int) -> Done | Again:
    version, base = base_of(visit, form, id)
    try:
        whole = _read(form["yaml"])
        changes = {key: whole[key] for key in changed_keys(base.model_dump(mode="json"), whole)}
        agent = actions.update_agent(visit.actor, id, changes, seen_version=version)
    except Invalid as refusal:
        return Again(visit.here(), Draft("yaml", dict(form), {"yaml": _explain(refusal)}, status=refusal.status))
    except actions.Overtaken as conflict:
        text = _on_top(changes, conflict.definition)
        return Again(visit.here(), overtaken("yaml", {"yaml": text}, base, conflict))
    return saved(visit, agent, version)


def _read(text: str) -> dict[str, Any]:
    """The whole definition: what the text leaves out goes back to its default."""
    if not isinstance(data := read_typed_yaml(text, ("agents", 0)).data, dict):
        raise Invalid.field("body", "It must be keys with values, such as `name: support`.")
    if "policy" in data:
        raise Invalid.field("body", "The policy is no part of a version. Take `policy` out, and edit it under Policy.")
    return read_agent(data).definition()


def _on_top(changes: Mapping[str, Any], newer: Definition) -> str:
    merged = {**newer.model_dump(mode="json"), **changes}
    try:
        return yaml_of(read_agent(merged))
    except Invalid:  # The two edits don't go together, and the next save will say why.
        return write_yaml(merged)


def _explain(refusal: Invalid) -> str:
    if isinstance(refusal, InvalidYaml):
        return f"Line {refusal.line}: {refusal.cause}"
    faults = ((path, " ".join(texts)) for path, texts in refusal.fields.items())
    return "; ".join(text if path == "body" else f"`{path}`: {text}" for path, text in faults)
