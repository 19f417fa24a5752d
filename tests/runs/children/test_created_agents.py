"""Agents that a model creates during a run."""

import re

import pytest

from tests.runs.family import launch, offered, results
from tests.support.worker import call, tool

PART = "Your part"
MAKER = {"delegation": "persisted_and_oneshot"}


def create(name="critic", **more):
    return call("create_agent", name=name, description="Finds faults", instructions="Be harsh.", **more)


def delegate(**more):
    return call("delegate", name="once", instructions="Be quick.", message=PART, **more)


@pytest.mark.parametrize(
    ("delegation", "tools"),
    [
        ("default", {"launch_agent"}),
        ("persisted", {"launch_agent", "create_agent", "remove_agent"}),
        ("persisted_and_oneshot", {"launch_agent", "create_agent", "remove_agent", "delegate"}),
        ("oneshot_only", {"delegate"}),
    ],
)
def test_the_delegation_mode_decides_the_tools(family, delegation, tools):
    all_of_them = {"launch_agent", "create_agent", "remove_agent", "delegate"}
    assert offered(family.start(delegation=delegation).next("Lead")) & all_of_them == tools


def test_a_created_agent_outlasts_the_run_and_belongs_to_its_conversation_alone(family):
    family.start(**MAKER).does("Lead", create(), launch(agent_name="critic"))
    task = family.does(PART, says="Poor.")
    assert (task["system_prompt"], task["agent"], task["model"]) == ("Be harsh.", "critic", "by-hand")
    family.does("Lead", says="Done.")

    family.api.send(family.agent, "Rival")
    first = family.does("Rival", call("list_agents"), launch(agent_name="critik"), call("remove_agent", name="critik"))
    assert not re.search(r"\bcritic\b", str([first, family.next("Rival"), family.api.get("/agents")]))

    family.api.send(family.agent, "Again", conversation_key="k")
    assert "- critic: Finds faults" in str(
        family.does("Lead", call("remove_agent", name="critic"), launch(agent_name="critic"))
    )
    assert "no agent named 'critic'" in results(family.next("Lead"))[1]


def test_what_a_child_creates_belongs_to_the_root(family):
    family.start(MAKER, **MAKER).does("Lead", launch())
    family.does(PART, create(), create())
    assert "already an agent" in results(family.does(PART, says="Made one."))[1]
    family.does("Lead", launch("Judge", "critic"))
    assert family.next("Judge")["system_prompt"] == "Be harsh."


def test_a_created_agent_never_stands_in_for_a_stored_one(family):
    family.api.agent("billing", system_prompt="The real one.")
    restricted = {**MAKER, "policy": {"subagents": {"mode": "allowlist"}}}
    family.start(restricted, **MAKER).does("Lead", launch())
    family.does(PART, create("billing"))
    family.does(PART, says="Made one.")
    family.does("Lead", launch("Bill", "billing"))
    assert family.next("Bill")["system_prompt"] == "The real one."


def test_max_agents_binds_create_agent_and_not_delegate_whose_child_is_not_continued(family):
    family.start(**MAKER, dynamic={"max_agents": 0}).does("Lead", create(), delegate())
    family.does(PART, says="Quick.")
    refused, report = results(family.does("Lead", launch(agent_name="once", child_id=family.id()), call("list_agents")))
    assert ("0 created agents at most" in refused, report["name"], report["output"]) == (True, "once", "Quick.")
    continued, listed = results(family.next("Lead"))
    assert ("for one task" in continued, [agent["name"] for agent in listed]) == (True, ["child", "lead"])


def test_a_created_agent_gets_only_allowed_models_and_tools_that_its_creator_has(family, connect):
    connect(tools=[tool("look"), tool("lock"), tool("pay")])
    settings = {
        "dynamic": {"allowed_models": ["small"], "allowed_tools": ["lo*"]},
        "as_child": {"can_ask_parent": False},
    }
    family.start(**MAKER, **settings, tools=["create_agent", "launch_agent", "delegate", "look", "pay"])
    family.does(
        "Lead",
        create(model="large"),
        create(tools=["pay"]),
        create(tools=["lock"]),
        create("no good"),
        delegate(model="small"),
    )
    task = family.does(PART, says="Done.")
    assert (task["model"], offered(task)) == ("small", {"look", "send", "finish"})
    for result, cause in zip(results(family.next("Lead"))[:4], ("'large'", "'pay'", "'lock'", "name"), strict=True):
        assert (result.startswith("Error"), cause in result) == (True, True)


def test_the_creators_rules_bind_a_created_agent(family, connect):
    connect(tools=[tool("pay")])
    family.start(**MAKER, dynamic={"allowed_tools": ["*"]}, policy={"rules": [{"tool": "pay", "verdict": "ask"}]})
    family.does("Lead", delegate())
    assert "delegate" not in offered(family.does(PART, call("pay")))
    assert family.api.open_asks()[0]["tool"] == "pay"


@pytest.mark.parametrize(("rules", "reason"), [({"mode": "disabled"}, "disabled"), ({"max_depth": 0}, "max_depth")])
def test_disabled_and_depth_bind_created_agents_too(family, rules, reason):
    task = family.start(**MAKER, policy={"subagents": rules}).does("Lead", delegate())
    assert offered(task) & {"delegate", "create_agent"} == set()
    assert family.api.events(family.root, "subagent_launch_denied")[0]["reason"] == reason


@pytest.mark.parametrize(("most", "created"), [(2, 2), (None, 11)])
def test_max_agents_counts_those_that_were_created_and_null_allows_any_number(family, most, created):
    family.start(**MAKER, dynamic={"max_agents": most}).does("Lead", *(create(f"critic-{n}") for n in range(11)))

    assert sum(result.startswith("Created") for result in results(family.next("Lead"))) == created


def test_a_removed_agent_takes_no_work_as_a_child_nor_through_an_agent_that_it_made(api, family):
    family.start(MAKER, **MAKER).does("Lead", launch())
    family.does(PART, create())
    family.does(PART, says="Made one.")
    api.delete(f"/agents/{family.child()['agent_id']}")
    family.does("Lead", launch(), launch(child_id=family.id()), launch(agent_name="critic"))

    by_name, continued, made = results(thinking := family.next("Lead"))
    assert ("no agent named 'child'" in by_name, "was removed" in continued, "was removed" in made) == (True,) * 3
    assert "- critic" not in str(thinking["tools"])

    api.delete(f"/agents/{family.agent}")
    family.model.say(thinking, "", delegate())
    assert api.run(family.root)["failure_metadata"]["reason"] == "agent_removed"
    assert len(api.get(f"/runs/{family.root}/tree")) == 2
