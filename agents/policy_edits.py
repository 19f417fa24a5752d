"""Edits of the tenant's policy and of agents' policies, tried out or saved together."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from django.db import transaction

from handrail_server.agents import actions, policing
from handrail_server.agents.config import Config
from handrail_server.agents.written import read_policy, with_ids, with_names
from handrail_server.policies.schema import Layer, Policy, WrittenPolicy
from handrail_server.tenants import hints
from handrail_server.tenants.refusals import Conflict, Invalid, NotFound
from handrail_server.tenants.roles import Actor, Permission


@dataclass(frozen=True)
class Edit:
    agent_id: int | None
    """None for the tenant's policy."""
    changes: dict[str, Any]
    """The keys to change."""
    digest: str | None = None
    """Of the policy that its author saw."""


class Outdated(Conflict):
    def __init__(self, agent_ids: list[int | None]) -> None:
        super().__init__("Someone changed this policy while you were editing it. Nothing was saved.")
        self.agent_ids = agent_ids


def digest_of(policy: Policy) -> str:
    return hashlib.blake2b(policy.model_dump_json().encode(), digest_size=12).hexdigest()


def policy_in(config: Config, agent_id: int | None) -> Policy:
    """The one that admins edit."""
    if agent_id is None:
        return config.policy
    if (agent := config.agents.get(agent_id)) is None or agent.removed:
        raise NotFound(f"There is no agent {agent_id}.")
    return agent.layers[0].policy


def written_in(config: Config, agent_id: int | None) -> WrittenPolicy:
    return with_names(policy_in(config, agent_id), {agent.id: name for name, agent in config.agents_by_name.items()})


def config_after(config: Config, edits: Sequence[Edit]) -> Config:
    """The configuration as it would be. It refuses what saving would."""
    _require_current(edits, [policy_in(config, edit.agent_id) for edit in edits])
    ids = {name: agent.id for name, agent in config.agents_by_name.items()}
    agents, tenants = dict(config.agents), config.policy
    for edit in edits:
        policy = with_ids(read_policy(edit.changes, written_in(config, edit.agent_id)), ids, at="")
        if edit.agent_id is None:
            tenants = policy
        else:
            admins, *sent = agents[edit.agent_id].layers
            agents[edit.agent_id] = replace(agents[edit.agent_id], layers=(Layer(admins.name, policy), *sent))
    policies: policing.Policies = {id: (name, agents[id].layers[0].policy) for name, id in ids.items()}
    for edit in edits:
        policing.require_answerable_among(policies | {None: ("", tenants)}, edit.agent_id, at="")
    return replace(config, agents=agents, policy=tenants, memo={})


def save_edits(actor: Actor, edits: Sequence[Edit]) -> None:
    """All or none. Faults are keyed as in a policy by itself."""
    actor.require(Permission.ADMINISTER)
    with transaction.atomic():
        hints.config_changed(actor.tenant.id)
        _require_current(edits, [_stored(actor, edit.agent_id) for edit in edits])
        try:
            for edit in edits:
                if edit.agent_id is None:
                    policing.update_tenant_policy(actor, edit.changes)
                else:
                    actions.update_agent(actor, edit.agent_id, {"policy": edit.changes})
        except Invalid as invalid:
            raise Invalid({key.removeprefix("policy."): texts for key, texts in invalid.fields.items()}) from None


def _stored(actor: Actor, agent_id: int | None) -> Policy:
    """Not through the node's cache, which must never hold what a transaction has yet to commit."""
    if agent_id is None:
        return policing.stored_tenant_policy(actor.tenant.id)
    return Policy.model_validate(actions.get_agent(actor.tenant, agent_id).policy)


def _require_current(edits: Sequence[Edit], policies: Sequence[Policy]) -> None:
    pairs = zip(edits, policies, strict=True)
    if outdated := [edit.agent_id for edit, policy in pairs if edit.digest not in (None, digest_of(policy))]:
        raise Outdated(outdated)
