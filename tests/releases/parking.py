"""Fills an installation with one of everything that it can store, and leaves a run in every state."""

from tests.support.worker import HandWorker, call, tool

SECRET = "sk-kept-in-the-vault"
HOOK_SECRET = "signs-the-hook"
EMAIL, PASSWORD = "admin@example.com", "a long password for a test"
TOOLS = [tool(name, side_effect=True) for name in ("refund", "mail", "ship")]
JOIN = {"worker_id": "shop", "instance_id": "shop-1", "capabilities": ["llm", "tools"], "tools": TOOLS}
_SKILL = "---\nname: counting\ndescription: Counts things.\n---\nCount them."
_NEVER_DIALLED = "https://models.example.com/v1"
_TIMER_SECONDS = 20
"""Long enough that the server is stopped before the timer fires. It is overdue when a later version starts."""


def set_up(api):
    """Creates the stored objects, and returns the agents' ids by name."""
    for name in ("bound", "spare"):
        api.post("/credentials", name=name, secret=SECRET)
    entry = {"provider": "openai-compatible", "model_id": "m", "base_url": _NEVER_DIALLED, "credential": "bound"}
    api.post("/models", name="remote", input_usd_per_mtok=1, output_usd_per_mtok=2, **entry)
    api.post("/skills", files={"SKILL.md": _SKILL})
    api.put("/policy", rules=[{"tool": "refund", "verdict": "ask", "when": [{"arg": "usd", "op": ">", "value": 100}]}])
    agents = {
        "clerk": api.agent("clerk", system_prompt="Mind the shop. Grüße 🪑", memory=True, skills=["counting"]),
        "finisher": api.agent("finisher", as_child={"completion": "finish"}),
        "capped": api.agent("capped", policy={"limits": {"max_requests": 1, "on_limit": "ask"}}),
        "patient": api.agent("patient", retry={"initial_delay": _TIMER_SECONDS, "jitter": False}),
        "maker": api.agent("maker", delegation="oneshot_only", dynamic={"allowed_tools": ["ask_human"]}),
        "unserved": api.agent("unserved", model="absent"),
        "unused": api.agent("unused"),
    }
    api.post(f"/agents/{agents['clerk']}/memories", title="Opening hours", body="The shop closes at six.")
    api.post("/triggers", agent_id=agents["unused"], name="daily", cron="@daily", message="Report", enabled=False)
    api.post("/hooks", agent_id=agents["clerk"], name="issues", signature_type="github", signing_secret=HOOK_SECRET)
    api.post("/webhooks", name="on-call", url=_NEVER_DIALLED, agent_ids=[agents["unused"]], events=["run.failed"])
    return agents


def park(api, agents):
    """Starts the runs. Returns their ids, by what each waits for, and the tasks that the worker still holds."""
    runs = {}
    with HandWorker(api.url, api.key, **JOIN, models=["by-hand"]) as worker:

        def begin(name, *calls, agent="clerk"):
            runs[name] = api.send(agents[agent], name, conversation_key=name)
            worker.calls(*calls)
            return runs[name]

        with HandWorker(api.url, api.key, tools=[tool("charge", side_effect=True)]) as mortal:
            begin("lost call", call("charge"))
            mortal.tool_task()
        api.reaches(runs["lost call"], "waiting")
        _end_some(api, worker, begin)
        _wait_for_people(worker, begin)
        _wait_for_other_children(worker, begin)
        runs["queued"] = api.send(agents["clerk"], "queued", conversation_key="question", if_busy="queue")
        runs["blocked"] = api.send(agents["unserved"], "blocked")
        held = _leave_calls_out(api, worker, begin)
        begin("timer", call("wait", seconds=_TIMER_SECONDS))
        runs["retry"] = api.send(agents["patient"], "retry")
        worker.fail(worker.request(), "litellm.RateLimitError: slow down")
    return runs, held


def _launch(agent="clerk", **more):
    return call("launch_agent", agent_name=agent, message="Help", **more)


def _end_some(api, worker, begin):
    run_id = begin("completed", _launch("finisher"))
    worker.finishes("Resting.")
    worker.finishes()
    api.reaches(run_id, "completed")
    run_id = begin("failed", call("list_agents"))
    worker.fail(worker.request(), "litellm.BadRequestError: no")
    api.reaches(run_id, "failed")
    api.post(f"/runs/{begin('cancelled', call('ask_human', question='Still needed?'))}/cancel")


def _wait_for_people(worker, begin):
    begin("question", call("ask_human", question="Which colour?"))
    begin("approval", call("refund", usd=250), call("mail"))
    begin("tool's approval", call("mail"))
    worker.result(worker.tool_task(), status="approval_required", reason="A new address")
    begin("limit", call("list_agents"), agent="capped")
    begin("child's question", _launch())
    worker.calls(call("ask_human", question="Which size?"))
    begin("parent's answer", _launch())
    worker.calls(call("ask_parent", question="Which shelf?"))
    worker.calls(call("ask_human", question="Which shelf, please?"))


def _wait_for_other_children(worker, begin):
    delegate = call("delegate", name="temp", instructions="Ask first.", message="Help", tools=["ask_human"])
    begin("created agent", delegate, agent="maker")
    worker.calls(call("ask_human", question="Which shade?"))
    begin("background child", _launch(mode="background"))
    tasks = worker.requests(2)
    worker.say(tasks["Help"], "", call("ask_human", question="Which tint?"))
    worker.say(tasks["background child"], "I'll wait.")


def _leave_calls_out(api, worker, begin):
    held = {}
    begin("deferred result", call("ship"))
    worker.result(task := worker.tool_task(), status="deferred")
    held["deferred"] = task
    begin("tool", call("ship"))
    held["tool"] = worker.tool_task()
    run_id = begin("cancelling", call("ship"))
    held["cancelling"] = worker.tool_task()
    api.post(f"/runs/{run_id}/cancel")
    begin("child", _launch())
    held["model"] = worker.request()
    return {name: {key: task.get(key) for key in ("task_id", "idempotency_key")} for name, task in held.items()}


def shown(api, agents):
    """What REST answers, by route, for everything that doesn't change as time passes."""
    lists = ("agents", "credentials", "models", "skills", "policy", "members", "triggers", "hooks", "webhooks")
    routes = [f"/{name}" for name in (*lists, "asks", "audit", "export")]
    routes += [f"/agents/{agents['clerk']}/{below}" for below in ("memories", "messages?conversation_key=completed")]
    for run in api.get("/runs"):
        routes += [f"/runs/{run['id']}/events"]
        routes += [f"/runs/{run['id']}/steps/1/request"] if run["step"] else []
        routes += [f"/runs/{run['id']}"] if run["state"] not in ("running", "blocked", "sleeping", "retrying") else []
    return {route: api.request("GET", route) for route in routes}
