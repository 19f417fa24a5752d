"""Warnings about a saved agent or policy, such as a pattern that matches no tool.

These are not errors, because the tool, skill or member may be added later. The linter reads the database and not the
node's cached configuration, so it can run inside the transaction that saves.
"""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

from django.db.models import Q

from handrail.wire import Tool
from handrail_server.agents import ignored_settings, norns_config
from handrail_server.agents.models import Agent, Skill
from handrail_server.agents.policies.approvers import possible_approvers
from handrail_server.agents.policies.references import BuiltInTool, known_tools
from handrail_server.policies.lint import lint_rule, unknown_tool_warning
from handrail_server.policies.quorum import Approver, Groups, Quorum, Requirement
from handrail_server.policies.schema import USER, Policy, Rule, WrittenPolicy
from handrail_server.policies.sentences import placeholder_errors
from handrail_server.policies.tool_patterns import matches_tool
from handrail_server.tenants.accounts.groups import members_by_group
from handrail_server.tenants.base.schemas import suggest
from handrail_server.tenants.models import Member, Role, VaultModel
from handrail_server.tenants.vault import fallback_graph, vault_models
from handrail_server.tenants.vault.schema import WrittenModel

_MAX_WARNINGS = 50


def limit_warnings(warnings: Iterable[str]) -> list[str]:
    """Takes the first 50 warnings. The rest are never computed, because each searches for a spelling suggestion."""
    first = list(itertools.islice(warnings, _MAX_WARNINGS + 1))
    if len(first) > _MAX_WARNINGS:
        first[-1] = "There are more warnings. They appear once these are fixed."
    return first


def why_it_cannot_launch(tools: Iterable[str], delegation: str) -> str:
    """What in an agent's definition keeps it from launching other agents by name. Empty if nothing does."""
    if not any(matches_tool(pattern, Tool("launch_agent")) for pattern in tools):
        return "`launch_agent` is not among its tools"
    return "its `delegation` is `oneshot_only`, which leaves out `launch_agent`" if delegation == "oneshot_only" else ""


class Linter:
    """Makes the warnings for one tenant.

    If `tenant_id` is None, it checks the installation's policy, whose rules may name the tools of any tenant.
    """

    def __init__(
        self,
        tenant_id: int | None,
        built_ins: Mapping[str, BuiltInTool],
        *,
        new_skills: Collection[str] = (),
        models: Collection[WrittenModel] | None = None,
        groups: Groups | None = None,
    ) -> None:
        """`new_skills` names skills that are about to be saved. They count as existing.

        `models` and `groups` are the tenant's as they are about to be saved. By default, the stored ones are read.
        """
        self._tenant_id, self._built_ins = tenant_id, built_ins
        self._new_skills, self._given_models, self._given_groups = new_skills, models, groups

    def agent_warnings(self, agent: Agent) -> list[str]:
        """Warnings about the agent's definition, its policy, and any policy that a worker sent with it."""
        return limit_warnings(self.each_agent_warning(agent))

    def policy_warnings(self, policy: Policy | WrittenPolicy) -> list[str]:
        """Warnings about the tenant's policy or the installation's."""
        return limit_warnings(self._rule_list_warnings(policy.rules, "the policy"))

    def each_agent_warning(self, agent: Agent) -> Iterator[str]:
        """Like `agent_warnings`, but lazy and with no limit on their number."""
        found = [self._definition_warnings(agent)]
        for policy, whose in ((agent.policy, "the policy"), (agent.worker_policy or {}, "the worker's policy")):
            found.append(self._rule_list_warnings(map(Rule.model_validate, policy.get("rules", ())), whose))
            found.append(self._allowlist_warnings(agent.definition, policy, whose))
        return itertools.chain(*found)

    def _allowlist_warnings(
        self, definition: Mapping[str, Any], policy: Mapping[str, Any], whose: str
    ) -> Iterator[str]:
        why = why_it_cannot_launch(definition["tools"], definition.get("delegation", "default"))
        if why and policy.get("subagents", {}).get("allowed_agents"):
            yield f"The agent can't launch the agents on the allowlist of {whose}, because {why}."

    def _definition_warnings(self, agent: Agent) -> Iterator[str]:
        definition = agent.definition
        for pattern in dict.fromkeys(definition["tools"]):
            if pattern != "*" and not any(matches_tool(pattern, tool) for tool in self._tools):
                yield unknown_tool_warning(pattern, self._tools)
        for name in dict.fromkeys(definition["skills"]):
            if name != "*" and name not in self._skills:
                yield f"No skill is called `{name}`. {suggest(name, self._skills)}"
        yield from norns_config.lint(definition.get("model_config"))
        if settings := definition.get("model_settings"):
            for model in self._chain(definition.get("model")):
                yield from ignored_settings.lint(settings, model)

    def _chain(self, name: str | None) -> list[WrittenModel]:
        """The vault model with this name, or else the default one, and its fallbacks. Empty for a worker's model."""
        models = self._models
        name = name or next((model.name for model in models.values() if model.default), None)
        if name is None or name not in models:
            return []
        graph = {model.name: model.fallbacks for model in models.values()}
        return [models[each] for each in fallback_graph.chain(graph, name)]

    def rule_warnings(self, rule: Rule) -> Iterator[str]:
        yield from lint_rule(rule, self._tools)
        if rule.describe:
            yield from (f"In `describe`, {error}" for error in placeholder_errors(rule, self._tools))
        if self._tenant_id is None:  # The installation's approvers were validated when its policy was saved.
            return
        # No similar address is suggested, because some who can read a policy may not see the members.
        for address in (each for each in rule.approvers if "@" in each):
            if address not in self._roles:
                yield f"The approver `{address}` is no member of this tenant, and so can't approve."
            elif self._roles[address] == Role.VIEWER:
                yield f"The approver `{address}` is a viewer, and so can't approve."
        if (rule.approvers or rule.approvals > 1) and USER not in rule.approvers:
            needed = Requirement(tuple(rule.approvers), rule.approvals)
            if (able := len(Quorum((needed,), self._groups).who_can(needed, self._approvers))) < rule.approvals:
                who = f"only {able} of them can approve" if able else "none of them can approve"
                yield f"It needs {needed}, but {who}. Its calls will wait until an admin denies them."

    def _rule_list_warnings(self, rules: Iterable[Rule], whose: str) -> Iterator[str]:
        for number, rule in enumerate(rules, 1):
            yield from (f"Rule {number} of {whose}: {warning}" for warning in self.rule_warnings(rule))

    @cached_property
    def _tools(self) -> list[Tool]:
        stored = Q() if self._tenant_id is None else Q(tenant=self._tenant_id) | Q(tenant=None)
        return known_tools(stored, self._built_ins)

    @cached_property
    def _models(self) -> dict[str, WrittenModel]:
        if self._given_models is not None:
            return {model.name: model for model in self._given_models}
        rows = VaultModel.objects.filter(tenant=self._tenant_id).select_related("credential")
        return {row.name: vault_models.as_written(row) for row in rows}

    @cached_property
    def _skills(self) -> set[str]:
        return {*Skill.objects.filter(tenant=self._tenant_id).values_list("name", flat=True), *self._new_skills}

    @cached_property
    def _roles(self) -> dict[str, str]:
        """Each member's role, by email address."""
        return dict(Member.objects.filter(tenant=self._tenant_id).values_list("user__email", "role"))

    @cached_property
    def _approvers(self) -> list[Approver]:
        assert self._tenant_id
        return possible_approvers(self._tenant_id)

    @cached_property
    def _groups(self) -> Groups:
        assert self._tenant_id
        return members_by_group(self._tenant_id) if self._given_groups is None else self._given_groups
