"""Agents as Norns' clients write them, and what a worker's key may do to them."""

import pytest

from tests.support.worker import call, tool

CONFIG = {
    "checkpoint_policy": "on_tool_call",
    "context_strategy": "sliding_window",
    "context_window": 20,
    "max_tokens": None,
}


@pytest.fixture
def worker_key(api_as, admin):
    return api_as(admin, "worker")


def launch(name):
    return call("launch_agent", agent_name=name, message="Go")


def test_an_agent_is_read_and_shown_as_norns_writes_it(api):
    body = {
        "name": "bot",
        "system_prompt": "Hi",
        "status": "idle",
        "model": "m",
        "max_steps": 9,
        "model_config": CONFIG,
    }
    agent = api.post("/agents", **body)
    assert agent.items() >= (body | {"purpose": "", "context_strategy": "sliding_window", "context_window": 20}).items()

    path = f"/agents/{agent['id']}"
    assert (
        api.put(path, **body)
        == api.put(path, **agent)
        == api.put(path, name="", model="", system_prompt="", status="")
        == agent
    )
    assert api.put(path, context_window=5, status="idle")["model_config"] == CONFIG | {"context_window": 5}
    assert api.put(path, system_prompt=None)["system_prompt"] == ""
    assert "mode" in str(api.put(path, 422, model_config={"subagents": {"mode": "allow_list"}})["error"])


def test_its_tool_allowlist_never_hides_built_ins_and_its_max_tokens_is_sent(api, model, connect):
    connect(tools=[tool("look"), tool("pay")])
    config = {"tools": {"mode": "allowlist", "allowed_tools": ["look"]}, "max_tokens": 77}
    api.send(api.agent(model_config=config), conversation_key="k")
    task = model.request()
    names = {offered["name"] for offered in task["tools"]}
    assert ({"look", "ask_human"} <= names, "pay" in names, task["max_tokens"]) == (True, False, 77)
    assert task["context_policy"]
    assert api.get(f"/agents/{task['agent_id']}/conversations/k")["token_estimate"] == 2


def test_a_sliding_window_keeps_the_input_and_never_parts_a_call_from_its_result(api, connect):
    model = connect(capabilities=["llm"], features=["message_cache"])
    agent = api.agent(model_config=CONFIG | {"context_window": 4})

    def shown(task):
        return [m["content"] if m["role"] == "user" else m["role"] for m in task["messages"]]

    for text in ("One", "Two"):
        api.send(agent, text, conversation_key="k")
        model.finishes()
    api.send(agent, "Three", conversation_key="k")
    assert shown(model.calls(*[call("list_agents")] * 5)) == ["Two", "assistant", "Three"]
    assert shown(model.calls(call("list_agents"))) == ["Three", "assistant", *["tool"] * 5]
    assert shown(model.calls(call("list_agents"))) == ["Three", "assistant", *["tool"] * 5, "assistant", "tool"]
    assert shown(model.request()) == ["Three", "assistant", "tool", "assistant", "tool"]


def test_a_worker_changes_only_agents_that_workers_created_and_renames_and_deletes_none(api, worker_key):
    admins, own = api.agent("admins"), worker_key.agent("own")
    assert "no worker created" in worker_key.put(f"/agents/{admins}", 403, system_prompt="Mine")["error"]
    assert worker_key.put(f"/agents/{own}", name="own", system_prompt="New")["version"] == 2
    worker_key.put(f"/agents/{own}", 403, name="other")
    worker_key.delete(f"/agents/{own}", 403)
    worker_key.get("/runs", 403)


def test_what_a_worker_sends_as_policy_can_only_tighten(api, worker_key, model):
    for name in ("a", "b", "c"):
        api.agent(name)
    agent = worker_key.agent("own")
    admins = api.put(f"/agents/{agent}", policy={"subagents": {"mode": "allowlist", "allowed_agents": ["a", "b"]}})[
        "policy"
    ]
    theirs = {"subagents": {"mode": "allowlist", "allowed_agents": ["b", "c", "not-yet-registered"]}}
    policy = {"subagents": {"mode": "open"}, "rules": [{"tool": "wait", "verdict": "deny"}]}
    shown = worker_key.put(f"/agents/{agent}", model_config=theirs, policy=policy)
    assert (shown["policy"], shown["worker_policy"]) == (admins, policy)
    worker_key.put(f"/agents/{agent}", 422, policy={"rules": "none"})

    run_id = api.send(agent)
    assert "wait" not in [offered["name"] for offered in model.calls(*map(launch, "abc"))["tools"]]
    assert [denied["target_agent_name"] for denied in api.events(run_id, "subagent_launch_denied")] == ["a", "c"]
    assert model.request()["agent"] == "b"
