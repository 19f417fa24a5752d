"""The installation's policy. Every member can read it, since it binds their agents, and only the owner edits it."""

from dataclasses import replace
from typing import Any

from handrail_server.agents import installation
from handrail_server.agents.config_cache import current_config
from handrail_server.agents.lint import Linter
from handrail_server.agents.policy_edits import Outdated, digest_of
from handrail_server.dashboard.views.drafts import Form
from handrail_server.dashboard.views.page import Again, Done, Page
from handrail_server.dashboard.views.policies.editor import FORM, OPTIONS, editor_page, take_step
from handrail_server.dashboard.views.policies.review import Preview, Reviewed
from handrail_server.dashboard.views.visit import Visit
from handrail_server.policies.wording import changes_between
from handrail_server.runs.engine.tools.registry import BUILTINS
from handrail_server.runs.what_if import replay
from handrail_server.tenants import owning

_LEFT_OUT = {"mode": "allowlist", "on_limit": "ask"}
"""What a tenant's admin could get around."""


def editor(visit: Visit) -> Page:
    config = current_config(visit.tenant.id)
    context = {
        "is_installations": True,
        "locked": "" if visit.user.is_owner else "Only the installation's owner can change this policy.",
        "options": {name: [each for each in all if each[0] != _LEFT_OUT.get(name)] for name, all in OPTIONS.items()},
    }
    # Only the owner may learn the names of other tenants' tools.
    linter = Linter(None if visit.user.is_owner else visit.tenant.id, BUILTINS)
    return editor_page(visit, "The installation's policy", config, config.installation.policy, linter, context)


def edit(visit: Visit, form: Form) -> Done | Again:
    owner = owning.owner_of(visit.user)

    def preview(changes: dict[str, Any]) -> Preview:
        config = current_config(visit.tenant.id)
        policies = config.installation.policy, installation.checked(changes, config.installation.policy)
        edited = replace(config, installation=replace(config.installation, policy=policies[1]), memo={})
        differences = changes_between(*(policy.model_dump(mode="json") for policy in policies))
        outcome = replay(owner.inside(visit.tenant), config, edited, [None])
        return Preview([("The installation", differences)] if differences else [], outcome)

    def save(changes: dict[str, Any]) -> object:
        return installation.update_policy(owner, changes, form["digest"])

    def overtaken(fields: dict[str, str], outdated: Outdated) -> Reviewed:
        fields["digest"] = digest_of(installation.stored_policy())
        return Reviewed(FORM, fields, problem=outdated.message, status=409)

    return take_step(visit, form, {}, preview, save, overtaken)
