"""Converts agents and policies between the form that users write and the form that is stored.

In the written form, an agent is its definition plus a `policy`, and an allowlist holds agents' names. In the stored
form, the policy has its own column, and an allowlist holds ids.

A parameter called `at` is the prefix for the field names in an `Invalid` error, such as `policy.`.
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
from handrail_server.tenants.base.schemas import merge_changes, parse_changes, suggest

READ_ONLY = ("id", "version", "worker_policy", "inserted_at", "updated_at")
"""Keys that are shown with an agent but ignored in a change, so that a client can send back what it read."""

_ALLOWLIST = "subagents.allowed_agents"
_MAX_CACHED_SCHEMAS = 10_000

_usable_schema_digests: set[bytes] = set()
"""Hashes of the output schemas that have passed, so that a check before a transaction isn't repeated inside it."""


class WrittenAgent(Definition):
    policy: WrittenPolicy = WrittenPolicy()

    def definition(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude={"policy"})


def parse_agent(data: Mapping[str, Any], current: WrittenAgent | None = None) -> WrittenAgent:
    """Validates `data` as a new agent or, if `current` is given, as changes to that agent. Raises Invalid."""
    # A new agent can't have a `worker_policy`, even as a copy. Ignoring the key would silently lose its rules.
    if current is None and data.get("worker_policy"):
        raise Invalid.field("worker_policy", "is read-only. Put its rules in `policy`, and leave it out.")
    given = {key: value for key, value in data.items() if key not in READ_ONLY}
    given |= {key: "" for key in (*SYNONYMS, *SYNONYMS.values()) if key in given and given[key] is None}
    if given.get("policy") is None:
        given.pop("policy", None)
    for synonym, key in SYNONYMS.items():
        _resolve_synonym(given, synonym, key, getattr(current, key, ""))
    agent = parse_changes(WrittenAgent, given, current)
    _require_within_limits(agent, current)
    if agent.is_served and not (current and current.is_served) and "max_retries" not in given.get("retry", {}):
        # A retry would run the whole served agent again, including its own tools. So retries are off by default.
        agent = agent.model_copy(update={"retry": agent.retry.model_copy(update={"max_retries": 0})})
    policy = _checked_policy(agent.policy, current.policy if current else None, given.get("policy", {}), at="policy.")
    return agent.model_copy(update={"policy": policy})


def parse_policy(data: Mapping[str, Any], current: WrittenPolicy) -> WrittenPolicy:
    """Returns `current` with the keys of `data` changed. Raises Invalid."""
    return _checked_policy(parse_changes(WrittenPolicy, data, current), current, data, at="")


def validate_worker_policy(policy: Any) -> None:
    """Raises Invalid unless the value is a valid policy or None. A worker's policy is stored as it was sent."""
    if policy is not None:
        parse_agent({"name": "any", "policy": policy})


def with_agent_ids(policy: WrittenPolicy, ids: Mapping[str, int], at: str = "policy.") -> Policy:
    """The stored form of a policy. Raises Invalid if the allowlist has a name that is not in `ids`."""
    names = policy.subagents.allowed_agents
    if unknown := [name for name in dict.fromkeys(names) if name not in ids]:
        raise Invalid({at + _ALLOWLIST: [f"there is no agent '{name}'. {suggest(name, ids)}" for name in unknown[:20]]})
    allowed = list(dict.fromkeys(ids[name] for name in names))
    return Policy.model_validate(merge_changes(policy, {"subagents": {"allowed_agents": allowed}}))


def with_agent_names(policy: Policy, names: Mapping[int, str]) -> WrittenPolicy:
    """The written form of a policy.

    Removed agents are left out of the allowlist. A new agent that reuses a name gets none of the old one's permissions.
    """
    allowed = [names[id] for id in policy.subagents.allowed_agents if id in names]
    return WrittenPolicy.model_validate(merge_changes(policy, {"subagents": {"allowed_agents": allowed}}))


def _checked_policy(
    policy: WrittenPolicy, current: WrittenPolicy | None, given: Mapping[str, Any], at: str
) -> WrittenPolicy:
    """Checks the cost of changed rules, and that the policy has an allowlist only in the mode `allowlist`."""
    if current is None or policy.rules != current.rules:
        require_within_cost_limits(policy.rules, settings.LIMITS, at)
    subagents = policy.subagents
    if not subagents.allowed_agents or subagents.mode == "allowlist":
        return policy
    if "allowed_agents" in given.get("subagents", {}):
        advice = f"has no effect in mode '{subagents.mode}'. Set mode to 'allowlist', or empty the list."
        raise Invalid.field(at + _ALLOWLIST, advice)
    # Only the mode was changed, so the old allowlist is cleared.
    return parse_changes(WrittenPolicy, {"subagents": {"allowed_agents": []}}, policy)


def _resolve_synonym(given: dict[str, Any], synonym: str, key: str, current: str) -> None:
    """Moves the value of `synonym` to `key` in `given`.

    An agent is shown with both keys. If a client edits one of them and sends both back, the edited value wins.
    """
    if synonym not in given:
        return
    value = given.pop(synonym)
    if given.get(key, current) == current:
        given[key] = value
    elif value not in (current, given[key]):
        raise Invalid.field(synonym, f"is another name for {key}, and the two differ. Send only one.")


def _require_within_limits(new: Definition, current: Definition | None) -> None:
    """Checks only the settings that change, so an agent that was stored under other limits can still be edited."""
    if new.output_schema is not None and (current is None or current.output_schema != new.output_schema):
        _require_usable_schema("output_schema", new.output_schema)
    for name, tool in (new.frontend_tools or {}).items():
        if current is None or (current.frontend_tools or {}).get(name) != tool:
            if tool.parameters.get("type") != "object":
                raise Invalid.field(f"frontend_tools.{name}.parameters", "must be a JSON Schema with `type: object`")
            _require_usable_schema(f"frontend_tools.{name}.parameters", tool.parameters)
    for field, patterns, before in (
        ("tools", new.tools, current and current.tools),
        ("dynamic.allowed_tools", new.dynamic.allowed_tools, current and current.dynamic.allowed_tools),
    ):
        count = sum(not is_plain_name(pattern) for pattern in patterns)
        if count > settings.LIMITS.wildcards_per_agent and patterns != before:
            raise Invalid.field(field, f"has {count} wildcards, and {settings.LIMITS.describe('wildcards_per_agent')}")


def _require_usable_schema(field: str, schema: dict[str, Any]) -> None:
    if (digest := hashlib.blake2b(to_json(schema).encode(), digest_size=16).digest()) in _usable_schema_digests:
        return
    try:
        require_usable_schema(schema, settings.LIMITS)
    except ValueError as error:
        raise Invalid.field(field, str(error)) from None
    if len(_usable_schema_digests) >= _MAX_CACHED_SCHEMAS:
        _usable_schema_digests.clear()
    _usable_schema_digests.add(digest)
