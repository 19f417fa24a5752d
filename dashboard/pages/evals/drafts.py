"""An eval's draft beside the agent as it is now, which someone may have changed since the eval began."""

import copy
from dataclasses import dataclass
from typing import Any

from handrail_server.agents import actions
from handrail_server.agents.definition import Definition
from handrail_server.agents.models import Agent
from handrail_server.dashboard.pages.agents.forms import merge_definitions
from handrail_server.dashboard.pages.agents.presenters import Diff, diff_definitions
from handrail_server.runs.evals.models import Eval
from handrail_server.tenants.base.schemas import changed_keys


@dataclass(frozen=True)
class DraftChanges:
    agent: Agent
    base: Definition
    definition: Definition
    changed: list[str]
    """The settings that the draft changes."""
    changed_since: list[str]
    """The other settings, which have been changed in the agent since."""
    clashes: list[str]
    """The settings that have been changed since in another way than in the draft."""
    merged: dict[str, Any]
    """The current definition with the draft's changes."""
    changes_policy: bool
    is_saved: bool

    @property
    def diff(self) -> Diff:
        return diff_definitions(self.base, self.definition)

    @property
    def why_not_save(self) -> str:
        if self.agent.removed_at:
            return "This agent was removed."
        if self.changes_policy:
            return (
                "This draft changes the policy, which has no versions, so saving it here could undo a later edit. "
                "Apply it from its file, or on the agent's Policy tab."
            )
        if not self.changed:
            return "This draft changes nothing."
        if self.clashes:
            return (
                f"Since this eval began, someone has changed {', '.join(self.clashes)} in another way. "
                "Edit the draft, and saving it there will show both versions."
            )
        return ""


def draft_of(eval: Eval) -> DraftChanges:
    agent = actions.get_agent(eval.tenant, eval.agent_id, include_removed=True)
    stored = (actions.get_version(agent, eval.agent_version).definition, eval.definition, agent.definition)
    base, draft, _ = definitions = [Definition.model_validate(each) for each in stored]
    before, mine, theirs = (each.model_dump(mode="json") for each in definitions)
    changed = changed_keys(before, mine)
    merged, clashes = merge_definitions(*copy.deepcopy((before, mine, theirs)))
    return DraftChanges(
        agent=agent,
        base=base,
        definition=draft,
        changed=changed,
        changed_since=changed_keys(mine, merged),
        clashes=[".".join(each.path) for each in clashes],
        merged=merged,
        changes_policy=eval.policy is not None,
        is_saved=bool(changed) and eval.policy is None and not changed_keys(theirs, merged),
    )
