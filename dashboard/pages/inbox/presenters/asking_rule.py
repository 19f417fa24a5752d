"""Finds the policy rule that required an approval.

An ask stores only the rule's number. If the policy has changed since, the audit log says what that rule was.
"""

import re
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from handrail_server.agents.config.cache import current_config
from handrail_server.agents.config.snapshot import AgentConfig, Config
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.policies import descriptions
from handrail_server.policies.schema import Rule
from handrail_server.runs.models import Ask
from handrail_server.runs.queries import access
from handrail_server.tenants.models import AuditEntry

_REASON = re.compile(
    r"(?:rule (\d+)|the `otherwise`) of the (?:policy of )?(installation|tenant|agent:|worker:)(.*)", re.DOTALL
)
"""Parses `Ask.reason`, which the engine wrote. Release 0.1.0 wrote `the policy of tenant`."""
_NOTE_ON_DEFAULTS = ". What the call leaves out takes"
_AFTER_THE_NAME = re.compile(r" \(|, and |\Z")
"""A total, sources or further rules may follow an agent's name, which may itself hold these characters."""
_MAX_CHANGES = 20


class AskingRule(NamedTuple):
    url: str
    """The page of the policy."""
    rule: str
    """The rule in words. Empty if the policy's `otherwise` asked, or if the rule can't be identified."""
    note: str


def find_asking_rule(visit: Visit, ask: Ask) -> AskingRule | None:
    """None if no policy required the approval, or if that policy no longer has a page."""
    if not (found := _REASON.fullmatch((ask.reason or "").partition(_NOTE_ON_DEFAULTS)[0])):
        return None
    config, number, layer_name = current_config(visit.tenant.id), int(found[1] or 0), found[2]
    if layer_name == "installation":
        url, target, policies = visit.url("installation-policy"), "installation", [config.installation.policy]
    elif layer_name == "tenant":
        url, target, policies = visit.url("tenant-policy"), f"tenant:{visit.tenant.id}", [config.policy]
    elif agent := _agent_in_lineage(visit, config, ask, _agent_name(config, found[3])):
        url, target = visit.url("agent-policy", agent.id), f"agent:{agent.id}"
        policies = [layer.policy for layer in agent.layers if layer.name.startswith(layer_name)]
    else:
        return None
    note, lists = "", [policy.rules for policy in policies]
    if layer_name == "worker:":
        note = "This is the rule as its worker sends it now."
    elif (was := _policy_before_change(ask, target)) is not None:
        note, lists = "The policy has changed since.", [[Rule.model_validate(rule) for rule in was["rules"]]]
    rules = [rules[number - 1] for rules in lists if 0 < number <= len(rules)]
    if rule := next((rule for rule in rules if _could_have_asked(rule, ask)), None):
        return AskingRule(url, descriptions.describe_rule(rule.model_dump(mode="json")), note)
    return AskingRule(url, "", "" if layer_name == "worker:" else note)


def _agent_name(config: Config, text: str) -> str:
    """The longest name of an agent that the text begins with."""
    names = [text[: end.start()] for end in _AFTER_THE_NAME.finditer(text)]
    return next((name for name in reversed(names) if name in config.agents_by_name), text)


def _agent_in_lineage(visit: Visit, config: Config, ask: Ask, name: str) -> AgentConfig | None:
    """The agent of this name, if it is the run's or an ancestor's. The name may since have been given to another."""
    agent = config.agents_by_name.get(name)
    if agent is None or agent.id == ask.run.agent_id:
        return agent
    return agent if access.list_runs(visit.tenant).filter(id__in=ask.run.lineage, agent_id=agent.id).exists() else None


def _policy_before_change(ask: Ask, target: str) -> Any:
    """The policy as it was when the ask opened, or None if no admin has changed it since."""
    tenant_id = None if target == "installation" else ask.tenant_id
    entries = AuditEntry.objects.filter(tenant=tenant_id, target=target, action="policy.update")
    since = entries.filter(inserted_at__gt=ask.inserted_at).order_by("id")[:_MAX_CHANGES]
    return next((entry.details["was"] for entry in since if "policy" in entry.details), None)


def _could_have_asked(rule: Rule, ask: Ask) -> bool:
    named = rule.tool.startswith("@") or fnmatchcase(ask.tool or "", rule.tool)
    return named and rule.verdict == "ask" and all(each.holds(ask.arguments) is not False for each in rule.when)
