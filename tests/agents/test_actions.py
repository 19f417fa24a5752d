"""Creating, changing and removing agents, with their versions and allowlists."""

import pytest

from handrail_server.agents import actions
from handrail_server.agents.definition import Definition
from handrail_server.agents.models import Agent
from handrail_server.policies.schema import Policy
from handrail_server.tenants import audit
from handrail_server.tenants.base.errors import Invalid, NotFound
from tests.support.concurrently import together


def allowing(*names):
    return {"policy": {"subagents": {"mode": "allowlist", "allowed_agents": list(names)}}}


def rules_of(agent):
    agent.refresh_from_db()
    return actions.as_written(agent, actions.agent_names(agent.tenant)).policy.subagents


def test_an_agent_is_stored_with_its_defaults_as_version_one(admin):
    agent = actions.create_agent(admin, {"name": "support", "purpose": "Helps", "instructions": "Be kind."})

    expected = Definition(name="support", description="Helps", system_prompt="Be kind.").model_dump(mode="json")
    [version] = actions.list_versions(admin.tenant, agent.id)
    assert (version.number, version.definition, version.saved_by) == (1, expected, admin.name)
    assert actions.get_agent(admin.tenant, agent.id).policy == Policy().model_dump(mode="json")


def test_only_a_changed_definition_makes_a_version(admin):
    agent = actions.create_agent(admin, {"name": "support", "extra": {"tier": 1}})

    assert actions.update_agent(admin, agent.id, {"max_steps": 50, "retry": {"multiplier": 2}}).version == 1
    assert actions.update_agent(admin, agent.id, {"policy": {"subagents": {"mode": "disabled"}}}).version == 1
    assert actions.update_agent(admin, agent.id, {"extra": {"tier": True}}).version == 2

    versions = actions.list_versions(admin.tenant, agent.id)
    assert [repr(version.definition["extra"]["tier"]) for version in versions] == ["True", "1"]
    assert [entry.action for entry in audit.list_entries(admin)] == ["agent.update", "policy.update", "agent.create"]


def test_a_change_leaves_the_other_keys_alone_but_replaces_free_form_maps(admin):
    data = {"name": "support", "model": "big", "model_settings": {"temperature": 0.2, "seed": 7}, "extra": {"a": 1}}
    agent = actions.create_agent(admin, data)

    changes = {"model_settings": {"max_tokens": 100, "seed": None}, "extra": {"b": 2}}
    definition = Definition(**actions.update_agent(admin, agent.id, changes).definition)

    assert (definition.model, definition.extra) == ("big", {"b": 2})
    assert definition.model_settings.model_dump(exclude_none=True) == {"max_tokens": 100, "temperature": 0.2}


def test_changing_one_rule_of_a_policy_does_not_reopen_its_allowlist(admin):
    agent = actions.create_agent(admin, {"name": "lead", **allowing("lead")})

    actions.update_agent(admin, agent.id, {"policy": {"subagents": {"max_depth": 1}}})

    rules = rules_of(agent)
    assert (rules.mode, rules.allowed_agents, rules.max_depth) == ("allowlist", ["lead"], 1)


def test_changing_the_mode_clears_the_allowlist(admin):
    agent = actions.create_agent(admin, {"name": "lead", **allowing("lead")})

    actions.update_agent(admin, agent.id, {"policy": {"subagents": {"mode": "disabled"}}})

    assert (rules_of(agent).mode, rules_of(agent).allowed_agents) == ("disabled", [])


def test_an_allowlist_that_could_never_take_effect_is_refused(admin):
    with pytest.raises(Invalid, match="no effect in mode 'open'"):
        actions.create_agent(admin, {"name": "lead", "policy": {"subagents": {"allowed_agents": ["lead"]}}})


def test_a_permission_follows_the_agent_and_never_its_name(admin):
    researcher = actions.create_agent(admin, {"name": "researcher"})
    lead = actions.create_agent(admin, {"name": "lead", **allowing("researcher", "researcher")})
    assert lead.policy["subagents"]["allowed_agents"] == [researcher.id]

    actions.update_agent(admin, researcher.id, {"name": "scout"})
    actions.create_agent(admin, {"name": "researcher"})
    assert rules_of(lead).allowed_agents == ["scout"]

    actions.remove_agent(admin, researcher.id)
    actions.create_agent(admin, {"name": "scout"})
    assert (rules_of(lead).mode, rules_of(lead).allowed_agents) == ("allowlist", [])


@pytest.mark.parametrize("own_name", ["lead", "chief"])
def test_an_agent_being_renamed_may_allow_itself_by_either_name(admin, own_name):
    agent = actions.create_agent(admin, {"name": "lead"})

    actions.update_agent(admin, agent.id, {"name": "chief", **allowing(own_name)})

    assert rules_of(agent).allowed_agents == ["chief"]


def test_an_allowlist_knows_only_this_tenants_agents_and_a_refusal_leaves_no_agent(admin, outsider):
    actions.create_agent(admin, {"name": "researcher"})
    actions.create_agent(outsider, {"name": "reseacher"})

    with pytest.raises(Invalid, match=r"no agent 'reseacher'\. Did you mean 'researcher'"):
        actions.create_agent(admin, {"name": "lead", **allowing("reseacher")})

    assert Agent.objects.filter(tenant=admin.tenant).count() == 1


@pytest.mark.parametrize("edited", ["description", "purpose"])
def test_of_two_synonyms_the_edited_one_wins(admin, edited):
    agent = actions.create_agent(admin, {"name": "support", "description": "Old"})

    agent = actions.update_agent(admin, agent.id, {"description": "Old", "purpose": "Old", edited: "New"})

    assert agent.definition["description"] == "New"


def test_two_edited_synonyms_may_not_disagree(admin):
    with pytest.raises(Invalid, match="purpose: is another name for description"):
        actions.create_agent(admin, {"name": "support", "description": "One", "purpose": "Two"})


def test_a_removed_agent_takes_no_changes_but_stays_readable(admin):
    agent = actions.create_agent(admin, {"name": "support"})

    actions.remove_agent(admin, agent.id)

    with pytest.raises(NotFound):
        actions.update_agent(admin, agent.id, {"max_steps": 1})
    assert not actions.list_agents(admin.tenant).exists()
    assert actions.get_agent(admin.tenant, agent.id, include_removed=True).removed_at
    assert actions.list_versions(admin.tenant, agent.id).count() == 1


def test_only_one_of_simultaneous_creations_gets_the_name(admin):
    outcomes = together(*[lambda: actions.create_agent(admin, {"name": "support"})] * 3)

    assert sorted(type(outcome).__name__ for outcome in outcomes) == ["Agent", "Invalid", "Invalid"]


def test_simultaneous_changes_are_all_kept(admin):
    agent = actions.create_agent(admin, {"name": "support"})
    changes = {"max_steps": 7, "model": "big", "description": "Helps"}

    together(*(lambda key=key: actions.update_agent(admin, agent.id, {key: changes[key]}) for key in changes))

    agent.refresh_from_db()
    assert agent.version == 4
    assert {key: agent.definition[key] for key in changes} == changes


def test_a_condition_that_changes_only_from_one_to_true_is_saved(admin):
    def policy(value):
        return {"rules": [{"tool": "pay", "verdict": "deny", "when": [{"arg": "now", "op": "==", "value": value}]}]}

    agent = actions.create_agent(admin, {"name": "payer", "policy": policy(1)})
    saved = actions.update_agent(admin, agent.id, {"policy": policy(True)})
    assert saved.policy["rules"][0]["when"][0]["value"] is True
