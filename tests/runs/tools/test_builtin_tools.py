"""What an agent has when it sets nothing: its defaults, and the built-in tools."""

import re

from handrail_server.runs.engine.tools.registry import BUILTINS
from tests.runs.family import launch, offered


def signature(schema):
    return " ".join(name + "?" * (name not in schema.get("required", ())) for name in schema["properties"])


def test_an_agent_that_sets_nothing_has_the_documented_defaults(api):
    defaults = {
        "model": None,
        "max_steps": 50,
        "tools": ["*"],
        "side_effects": "in_order",
        "output_schema": None,
        "delegation": "default",
        "dynamic": {"allowed_models": [], "allowed_tools": [], "max_agents": 10},
        "children": {
            "at_turn_end": "wait",
            "max_result_chars": 2000,
            "contain_errors": True,
            "cancel_grace_seconds": 5,
        },
        "as_child": {
            "completion": "text",
            "preferred_mode": None,
            "can_ask_parent": True,
            "max_questions": None,
            "ask_timeout_seconds": 300,
            "on_failure": None,
        },
        "retry": {
            "max_retries": 3,
            "initial_delay": 1,
            "multiplier": 2,
            "max_delay": 30,
            "jitter": True,
            "on_status": None,
        },
        "compaction": None,
        "skills": [],
        "memory": False,
        "web": False,
        "policy": {
            "subagents": {
                "mode": "open",
                "allowed_agents": [],
                "allow_list_agents": True,
                "max_depth": 3,
                "child_humans": "escalate",
            },
            "rules": [],
            "otherwise": "allow",
            "limits": dict.fromkeys(("max_requests", "max_tool_calls", "max_tokens", "max_cost_usd"))
            | {"on_limit": "fail"},
            "user_budget": {"max_usd": None, "within": 86_400},
        },
    }
    agent = api.post("/agents", name="x" * 100)

    assert {key: agent[key] for key in defaults} == defaults
    assert "name" in api.post("/agents", 422, name="x" * 101)["error"]


def test_a_run_is_offered_the_tools_of_its_place_in_the_tree(family):
    for_all = {"wait", "ask_human", "list_agents", "launch_agent"}
    for_parents = {"status", "wait_agents", "send", "answer_agent", "cancel_agent"}

    assert offered(family.start().does("Lead", launch())) == for_all
    assert offered(family.does("Your part", says="Done.")) == for_all | {"send", "ask_parent", "finish"}
    assert offered(family.next("Lead")) == for_all | for_parents


def test_each_built_in_keeps_its_arguments():
    assert {name: signature(tool.parameters) for name, tool in BUILTINS.items()} == {
        "wait": "seconds reason?",
        "ask_human": "question audience? choices? timeout_seconds?",
        "skill": "name file?",
        "memory_recall": "query k?",
        "memory_write": "title body tags?",
        "list_agents": "",
        "launch_agent": "message agent_name? context? files? mode? name? child_id? priority? complexity?",
        "create_agent": "name description instructions model? tools?",
        "remove_agent": "name",
        "delegate": "name instructions message model? tools? files? mode?",
        "status": "child_id? run_id?",
        "wait_agents": "child_ids mode? timeout?",
        "send": "to message files?",
        "answer_agent": "child_id answer",
        "cancel_agent": "child_id force?",
        "ask_parent": "question",
        "finish": "result",
    }


def test_each_built_in_says_when_not_to_use_it():
    says_when_not = re.compile("Don't|and not for|Skip it if").search

    assert [name for name, tool in BUILTINS.items() if not says_when_not(tool.description)] == []
