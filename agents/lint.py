"""Warnings about an agent or a policy that was saved. They refuse nothing, since a tool or a member may come later.

Every way of saving gets its warnings here. They are read from the database, not from the node's copy of the
configuration, so they can be made inside the transaction that saves.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, Protocol

from django.db.models import Q

from handrail.wire import Tool
from handrail_server.agents.models import Agent, CatalogueTool, Skill
from handrail_server.agents.norns_config import NornsConfig
from handrail_server.agents.tools.web_tools import WEB_TOOLS
from handrail_server.policies.lint import lint_rule, unknown_tool_warning
from handrail_server.policies.schema import APPROVER_ROLES, Policy, Rule, WrittenPolicy
from handrail_server.policies.tool_patterns import matches_tool
from handrail_server.tenants.base.schemas import suggest
from handrail_server.tenants.models import Member, Role

_MAX_WARNINGS = 50


class BuiltInTool(Protocol):
    @property
    def parameters(self) -> dict[str, Any]: ...


def limit_warnings(warnings: Iterable[str]) -> list[str]:
    """The first few. Each one searches for a suggestion, so the rest are never made."""
    first = list(itertools.islice(warnings, _MAX_WARNINGS + 1))
    if len(first) > _MAX_WARNINGS:
        first[-1] = "There are more warnings. They appear once these are fixed."
    return first


class Linter:
    """For one tenant or, with None, for the installation's policy, whose rules may name any tenant's tools."""

    def __init__(
        self,
        tenant_id: int | None,
        built_ins: Mapping[str, BuiltInTool],
        *,
        new_skills: Collection[str] = (),
    ) -> None:
        """The new skills are about to be saved, and count as known."""
        self._tenant_id, self._built_ins = tenant_id, built_ins
        self._new_skills = new_skills

    def agent_warnings(self, agent: Agent) -> list[str]:
        """About its definition, its policy, and the policy that a worker sent with it."""
        return limit_warnings(self.each_agent_warning(agent))

    def policy_warnings(self, policy: Policy | WrittenPolicy) -> list[str]:
        """About the tenant's policy, or the installation's."""
        return limit_warnings(self._about_rules(policy.rules, "the policy"))

    def each_agent_warning(self, agent: Agent) -> Iterator[str]:
        found = [self._about_definition(agent)]
        for policy, whose in ((agent.policy, "the policy"), (agent.worker_policy or {}, "the worker's policy")):
            found.append(self._about_rules(map(Rule.model_validate, policy.get("rules", ())), whose))
        return itertools.chain(*found)

    def _about_definition(self, agent: Agent) -> Iterator[str]:
        definition = agent.definition
        for pattern in dict.fromkeys(definition["tools"]):
            if pattern != "*" and not any(matches_tool(pattern, tool) for tool in self._tools):
                yield unknown_tool_warning(pattern, self._tools)
        for name in dict.fromkeys(definition["skills"]):
            if name != "*" and name not in self._skills:
                yield f"No skill is called `{name}`. {suggest(name, self._skills)}"
        sent = NornsConfig.model_validate(definition.get("model_config") or {}).subagents
        if sent and sent.allowed_agents and sent.mode == "open":  # Norns takes this, so it can't be refused.
            yield "`model_config.subagents.allowed_agents` restricts nothing unless `mode` is `allowlist`."

    def rule_warnings(self, rule: Rule) -> Iterator[str]:
        yield from lint_rule(rule, self._tools)
        if self._tenant_id is None:  # The installation's policy refuses an approver who is no owner.
            return
        # No address is suggested, since those who may read a policy may not all see the members.
        for address in (each for each in rule.approvers if each not in APPROVER_ROLES):
            if address not in self._roles:
                yield f"The approver `{address}` is no member of this tenant, and so can't approve."
            elif self._roles[address] == Role.VIEWER:
                yield f"The approver `{address}` is a viewer, and so can't approve."

    def _about_rules(self, rules: Iterable[Rule], whose: str) -> Iterator[str]:
        for number, rule in enumerate(rules, 1):
            yield from (f"Rule {number} of {whose}: {warning}" for warning in self.rule_warnings(rule))

    @cached_property
    def _tools(self) -> list[Tool]:
        rows = CatalogueTool.objects.all()
        if self._tenant_id is not None:
            rows = rows.filter(Q(tenant=self._tenant_id) | Q(tenant=None))
        # A shared worker's tool comes last, to take the place of a tenant's tool of that name.
        declared = {
            row.name: Tool(row.name, "", row.input_schema, row.side_effect)
            for row in sorted(rows.defer("description"), key=lambda row: row.tenant_id is None)
        }
        built_in = {name: Tool(name, "", each.parameters) for name, each in self._built_ins.items()}
        return list((WEB_TOOLS | declared | built_in).values())

    @cached_property
    def _skills(self) -> set[str]:
        return {*Skill.objects.filter(tenant=self._tenant_id).values_list("name", flat=True), *self._new_skills}

    @cached_property
    def _roles(self) -> dict[str, str]:
        return dict(Member.objects.filter(tenant=self._tenant_id).values_list("user__email", "role"))
