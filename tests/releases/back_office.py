"""Fills a second tenant with what releases store since 0.2.0, and leaves its runs waiting.

That is files, groups, approvals by two people, totals, pauses, end users, tokens, bound keys, outside callers,
feedback, suites and evals.
"""

import io
import time

from PIL import Image

from tests.ag_ui.page import Page, user
from tests.mcp_endpoint.client import McpClient
from tests.openai_api.program import Program, error_of, with_results
from tests.releases import parking
from tests.support.api import Api
from tests.support.waiting import until
from tests.support.worker import HandWorker, call, tool

SLUG, USER = "office", "ann"
ENV = {"HANDRAIL_MAX_HOLD_SECONDS": "1"}
TOOLS = [tool(name, side_effect=True) for name in ("transfer", "spend", "close", "post")]
_MODELS = ["by-hand", "agent:served"]
JOIN = {"capabilities": ["llm", "tools"], "tools": TOOLS, "models": _MODELS, "features": ["caller_tools"]}
PAGE_TOOLS = [{"name": "show", "description": ""}]
HELD_REQUEST, RELEASED_REQUEST = ({"role": "user", "content": text} for text in ("Pay the rent", "Read the ledger"))
LEDGER = "item,usd\nchair 🪑,60\n".encode()
_RULES = [
    {"tool": "transfer", "verdict": "ask", "approvals": 2, "describe": "Transfer {usd} dollars"},
    {"tool": "spend", "verdict": "deny", "total": {"of": "usd", "per": ["@user"], "within": 86_400, "over": 100}},
    {"tool": "close", "verdict": "ask", "approvers": ["user"]},
    {"tool": "pay", "verdict": "ask"},
    {"tool": "wire", "verdict": "ask", "approvers": ["group:finance"], "after": ["transfer"]},
]


def fill(server):
    """Returns the keys, ids and REST replies that `test_back_office` needs."""
    api = server.api(SLUG)
    with HandWorker(api.url, api.key, **JOIN) as worker:
        facts = _set_up(api)
        facts["runs"] = _finish_one(api, worker, facts)
        _evaluate(api, worker, facts)
        _wait_for_people(api, worker, facts)
        _hold_callers(api, worker, facts)
        _stop_a_served_agent(api, worker, facts)
        _pause(api, worker, facts)
        facts["running_eval"] = api.post("/evals", agent="helper", runs=[facts["runs"]["spent"]])["id"]
        worker.request()
    server.wait_until_chained()
    return facts | {"key": api.key, "shown": _shown(api, facts), "frozen_at_ms": time.time_ns() // 1_000_000}


def _set_up(api):
    api.post("/members", email=parking.EMAIL, role="admin")
    api.post("/groups", name="finance", members=[parking.EMAIL])
    api.put("/policy", rules=_RULES)
    api.put("/cors", origins=["https://shop.example.com"])
    agent = api.agent("helper", frontend_tools={"show": {"description": "Shows the cart."}})
    return {
        "agent": agent,
        "token": api.post("/tokens", user=USER, agents=[agent], expires_in=86_400)["token"],
        "bound_key": api.post("/keys", role="client", agent=agent)["key"],
    }


def _finish_one(api, worker, facts):
    """An end user's run, with files, that adds to a total."""
    Image.new("RGB", (8, 8), "teal").save(picture := io.BytesIO(), "PNG")
    contents = {"ledger.csv": LEDGER, "swatch.png": picture.getvalue()}
    facts["files"] = [api.request("POST", "/files", files={"file": file})["id"] for file in contents.items()]
    run_id = api.send(facts["agent"], "Buy a chair", user=USER, conversation_key="chair")
    worker.calls(call("spend", usd=60))
    worker.returns(worker.tool_task(), "Spent")
    worker.finishes("Bought.")
    api.reaches(run_id, "completed")
    api.post(f"/runs/{run_id}/feedback", thumb="down", comment="Too dear")
    unserved = api.agent("reader", model="absent")
    return {"spent": run_id, "files": api.send(unserved, "Read these", user=USER, files=facts["files"])}


def _evaluate(api, worker, facts):
    run_id = facts["runs"]["spent"]
    facts["suite"] = api.post("/suites", name="purchases", agent="helper")["id"]
    api.put(f"/suites/{facts['suite']}/runs/{run_id}", checks=[{"kind": "must_call", "tool": "spend"}])
    facts["eval"] = api.post("/evals", agent="helper", runs={"suite": "purchases"}, changes={"system_prompt": "Save."})[
        "id"
    ]
    for _ in range(2):
        worker.say(worker.request(), "Too dear.")
    until(lambda: api.get(f"/evals/{facts['eval']}")["status"] == "completed")


def _wait_for_people(api, worker, facts):
    runs = facts["runs"]
    runs["second approver"] = api.send(facts["agent"], "Transfer", conversation_key="transfer")
    worker.calls(call("transfer", usd=500))
    api.post(f"/asks/{api.open_asks()[0]['id']}/approve")
    with Api(api.url, facts["token"]) as browser:
        runs["confirmation"] = browser.send(facts["agent"], "Close my account", conversation_key="close")
    worker.calls(call("close"))


def _hold_callers(api, worker, facts):
    with Program(api.url, facts["bound_key"]) as program:
        held = program.asks(HELD_REQUEST)
        worker.calls(call("pay", amount=900))
        assert error_of(held) == (403, "approval_pending")
        released = program.asks(RELEASED_REQUEST)
        facts["runs"]["released call"] = worker.calls(call("read"))["run_id"]
        facts["results"] = with_results(released, "Nothing is owed")
    pending = McpClient(api.url, facts["bound_key"]).call("close", USER)
    facts["mcp_call"] = {"call_id": pending.call_id, "ask_id": pending.ask_id}
    stream = Page(api.url, facts["token"], "helper").run(user("Show my cart"), tools=PAGE_TOOLS)
    worker.calls(call("show"))
    (facts["page_call"],) = stream.end()["pendingToolCallIds"]


def _stop_a_served_agent(api, worker, facts):
    facts["runs"]["served agent"] = api.send(api.agent("served", model="agent:served"), "Pay the bill")
    declared = [{"name": "pay", "input_schema": {"type": "object"}}]
    worker.say(worker.request(), "", call("pay", amount=70), caller_tools=declared, all_calls_shown=True)
    api.reaches(facts["runs"]["served agent"], "waiting")


def _pause(api, worker, facts):
    api.post("/tools/post/pause", reason="It posts to strangers")
    facts["runs"]["pause"] = api.send(facts["agent"], "Post it", conversation_key="post")
    worker.calls(call("post"))
    api.reaches(facts["runs"]["pause"], "blocked")


def _shown(api, facts):
    """What REST answers, by route, for everything that doesn't change as time passes."""
    runs, suite, done = facts["runs"], f"/suites/{facts['suite']}", f"/evals/{facts['eval']}"
    routes = ["/groups", "/policy", "/cors", "/pauses", "/asks", "/audit", "/export"]
    routes += [suite, f"{suite}/runs", done, f"{done}/cases", f"{done}/cases/{runs['spent']}"]
    routes += [f"/runs/{runs['spent']}", f"/runs/{runs['spent']}/feedback", f"/runs/{runs['files']}/files"]
    routes += [f"/runs/{run['id']}/events" for run in api.get("/runs")]
    return {route: api.request("GET", route) for route in routes}
