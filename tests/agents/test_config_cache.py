"""A node's cached configuration follows changes to agents, and parses no more than it must."""

import pytest

from handrail_server.agents import actions
from handrail_server.agents.config.cache import current_config
from handrail_server.agents.models import Agent
from handrail_server.tenants.base import pubsub

pytestmark = pytest.mark.database


def test_a_reload_parses_only_the_agents_that_changed(admin):
    same, edited, ruled = (actions.create_agent(admin, {"name": name}).id for name in ("same", "edited", "ruled"))
    before = current_config(admin.tenant.id).agents

    actions.update_agent(admin, edited, {"description": "New"})
    actions.update_agent(admin, ruled, {"policy": {"otherwise": "deny"}})

    after = current_config(admin.tenant.id).agents
    assert after[same] is before[same]
    assert (after[edited].definition.description, after[ruled].layers[0].policy.otherwise) == ("New", "deny")


def test_a_workers_allowlist_follows_an_agent_that_is_added_later(admin):
    lead = actions.create_agent(admin, {"name": "lead"}).id
    Agent.objects.filter(id=lead).update(worker_policy={"subagents": {"mode": "allowlist", "allowed_agents": ["late"]}})
    pubsub.config_changed(admin.tenant.id)
    assert current_config(admin.tenant.id).agents[lead].layers[1].policy.subagents.allowed_agents == []

    late = actions.create_agent(admin, {"name": "late"}).id

    assert current_config(admin.tenant.id).agents[lead].layers[1].policy.subagents.allowed_agents == [late]
