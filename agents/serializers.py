"""An agent as people write and read it: its definition beside its policy, with names where the database has ids.

JOINED: Limits on a definition that is being saved. What is stored already is not held to them, so that it still opens.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

from django.conf import settings

from handrail.wire import to_json
from handrail_server.agents.definition import SYNONYMS, Definition, is_plain_name
from handrail_server.agents.schema_checks.checker import require_usable_schema
from handrail_server.policies.evaluation_cost import require_within_cost_limits
from handrail_server.policies.schema import Policy, WrittenPolicy
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import merge_changes, parse, suggest

READ_ONLY = ("id", "version", "worker_policy", "inserted_at", "updated_at")
"""Shown with an agent and ignored in a change, so that what was read can be sent back."""

_ALLOWLIST = "subagents.allowed_agents"


class WrittenAgent(Definition):
    policy: WrittenPolicy = WrittenPolicy()

    def definition(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"policy"})


def parse_agent(data: Mapping[str, Any], current: WrittenAgent | None = None) -> WrittenAgent:
    """A new agent from `data`, or `current` with the keys of `data` changed."""
    if current is None and data.get("worker_policy"):  # Even in a copy of another agent, since its rules would be lost.
        raise Invalid.field("worker_policy", "is read-only. Put its rules in `policy`, and leave it out.")
    given = {key: value for key, value in data.items() if key not in READ_ONLY}
    given |= {key: "" for key in (*SYNONYMS, *SYNONYMS.values()) if key in given and given[key] is None}
    if given.get("policy") is None:
        given.pop("policy", None)
    for synonym, key in SYNONYMS.items():
        _read_synonym(given, synonym, key, getattr(current, key, ""))
    agent = parse(WrittenAgent, merge_changes(current, given) if current else given)
    require_within_limits(agent, current)
    if agent.is_served and not (current and current.is_served) and "max_retries" not in given.get("retry", {}):
        # A retry would run the whole agent again, with its own tools, so it has to be asked for.
        agent = agent.model_copy(update={"retry": agent.retry.model_copy(update={"max_retries": 0})})
    policy = _settled(agent.policy, current.policy if current else None, given.get("policy", {}), at="policy.")
    return agent.model_copy(update={"policy": policy})


def parse_policy(data: Mapping[str, Any], current: WrittenPolicy) -> WrittenPolicy:
    """`current` with the keys of `data` changed."""
    return _settled(parse(WrittenPolicy, merge_changes(current, data)), current, data, at="")


def _settled(policy: WrittenPolicy, current: WrittenPolicy | None, given: Mapping[str, Any], at: str) -> WrittenPolicy:
    if current is None or policy.rules != current.rules:
        require_within_cost_limits(policy.rules, settings.LIMITS, at)
    rules = policy.subagents
    if not rules.allowed_agents or rules.mode == "allowlist":
        return policy
    if "allowed_agents" in given.get("subagents", {}):
        advice = f"has no effect in mode '{rules.mode}'. Set mode to 'allowlist', or empty the list."
        raise Invalid.field(at + _ALLOWLIST, advice)
    # Only the mode was changed, and the old list goes with the old mode.
    return parse(WrittenPolicy, merge_changes(policy, {"subagents": {"allowed_agents": []}}))


def with_agent_ids(policy: WrittenPolicy, ids: Mapping[str, int], at: str = "policy.") -> Policy:
    names = policy.subagents.allowed_agents
    if unknown := [name for name in dict.fromkeys(names) if name not in ids]:
        raise Invalid({at + _ALLOWLIST: [f"there is no agent '{name}'. {suggest(name, ids)}" for name in unknown[:20]]})
    allowed = list(dict.fromkeys(ids[name] for name in names))
    return Policy.model_validate(merge_changes(policy, {"subagents": {"allowed_agents": allowed}}))


def with_agent_names(policy: Policy, names: Mapping[int, str]) -> WrittenPolicy:
    """Removed agents drop out: a new agent that takes the name gets none of the old one's permissions."""
    allowed = [names[id] for id in policy.subagents.allowed_agents if id in names]
    return WrittenPolicy.model_validate(merge_changes(policy, {"subagents": {"allowed_agents": allowed}}))


def _read_synonym(given: dict[str, Any], synonym: str, key: str, current: str) -> None:
    """An agent is shown with both words. Someone who edits one of them and sends both back means the edit."""
    if synonym not in given:
        return
    value = given.pop(synonym)
    if given.get(key, current) == current:
        given[key] = value
    elif value not in (current, given[key]):
        raise Invalid.field(synonym, f"is another name for {key}, and the two differ. Send only one.")


_MAX_REMEMBERED = 10_000

_usable: set[bytes] = set()
"""Digests of schemas that have passed. A caller can so check one before its transaction, and pay nothing inside it."""


def require_within_limits(new: Definition, current: Definition | None) -> None:
    """Only what the save changes is checked."""
    if new.output_schema is not None and (current is None or current.output_schema != new.output_schema):
        _require_usable(new.output_schema)
    for field, patterns, before in (
        ("tools", new.tools, current and current.tools),
        ("dynamic.allowed_tools", new.dynamic.allowed_tools, current and current.dynamic.allowed_tools),
    ):
        count = sum(not is_plain_name(pattern) for pattern in patterns)
        if count > settings.LIMITS.wildcards_per_agent and patterns != before:
            raise Invalid.field(field, f"has {count} wildcards, and {settings.LIMITS.describe('wildcards_per_agent')}")


def _require_usable(schema: dict[str, Any]) -> None:
    if (digest := hashlib.blake2b(to_json(schema).encode(), digest_size=16).digest()) in _usable:
        return
    try:
        require_usable_schema(schema, settings.LIMITS)
    except ValueError as error:
        raise Invalid.field("output_schema", str(error)) from None
    if len(_usable) >= _MAX_REMEMBERED:
        _usable.clear()
    _usable.add(digest)
