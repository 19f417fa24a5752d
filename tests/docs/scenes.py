"""For the blocks that need more than to succeed: what each takes for granted, and what must come of it."""

import json
import os
import re
import shutil
import sqlite3
from contextlib import closing

import httpx2
import psycopg
import pytest
from websockets.sync.client import connect

from handrail_server.tenants.base.errors import TooManyRequests, Unauthorized
from handrail_server.tenants.keys.rate_limits import RateLimiter
from tests.docs.manual import ROOT
from tests.docs.terminal import address_of
from tests.mcp.server import running_remote
from tests.support.api import Api
from tests.support.http_receiver import Receiver
from tests.support.provider import Call, MockProvider, Reply

SCENES = {}
_JOURNALS = ROOT / "tests/tantra/journals/1.1"
_WORKER = "from handrail import Worker\nworker = Worker()\n"


def scene(page, words):
    def keep(function):
        SCENES[f"docs/{page}.md", words] = function
        return function

    return keep


def calling(tool, **arguments):
    return {"calls": [{"name": tool, "arguments": arguments}]}


SAYING_THE_RESULT = {"say": "{result}"}


@scene("start/quick-start", "handrail init")
def init_asks_in_a_terminal(reader, block):
    reader.leave_the_server()
    keyboard, terminal = (reader.enter(open(end, "r+b", buffering=0)) for end in os.openpty())  # noqa: SIM115
    keyboard.write(b"scripted\n")
    reader.shell(reader.text(block), stdin=terminal)


@scene("start/quick-start", "handrail chat")
def each_line_has_a_terminal_of_its_own(reader, block):
    serve, worker, chat = reader.text(block).splitlines()
    url = reader.terminal.env["HANDRAIL_URL"] = reader.served_at(reader.shell(serve))
    reader.stand_in("http://127.0.0.1:8000", url)
    reader.sign_in((reader.terminal.folder / "admin.key").read_text().strip(), url)
    reader.shell(worker)
    reader.shell(chat, typed="Remember to water the plants\ny\n")
    assert "water the plants" in (reader.terminal.folder / "notes.txt").read_text()


@scene("start/quick-start", "export HANDRAIL_URL")
def the_variables_suit_the_other_pages(reader, block):
    reader.follow(block)
    assert "assistant" in reader.shell('curl "$HANDRAIL_URL/api/v1/agents" -H "Authorization: Bearer $HANDRAIL_KEY"')


@scene("reference/agents", "allowed_agents")
@scene("reference/budgets", "max_requests")
def part_of_a_definition(reader, block):
    reader.api.post("/apply", agents=[{"name": "researcher"}])
    reader.api.agent("lead", **reader.data(block))


@scene("reference/policies", '"otherwise"')
def a_policy(reader, block):
    reader.api.put("/policy", **reader.data(block))


@scene("reference/agent-files", "system_prompt")
def the_file_of_the_next_block(reader, block):
    reader.write("agents.yaml", reader.text(block))


@scene("reference/agent-files", "handrail export")
def what_was_applied_is_exported(reader, block):
    reader.follow(block)
    assert "Answer briefly." in (reader.terminal.folder / "acme.yaml").read_text()


@scene("reference/models", '"script"')
def the_script_plays(reader, block):
    model = reader.api.post("/models", **reader.data(block))
    reader.api.put(f"/agents/{reader.agent_id}", model=model["name"])
    run = reader.api.reaches(reader.api.send(reader.agent_id, "A refund"), "waiting")
    reader.api.post(f"/runs/{run['id']}/reply", answer="Yes")
    assert reader.api.reaches(run["id"], "completed")["output"] == "My colleague says: Yes"


@scene("reference/models", '"secret"')
@scene("reference/mcp", "mcp-servers")
@scene("reference/web", "searxng")
@scene("reference/triggers", "/triggers")
@scene("reference/triggers", "/hooks")
@scene("reference/notifications", "hooks.slack.com")
def with_the_readers_own_values(reader, block):
    receiver = reader.enter(Receiver())
    reader.stand_in("https://hooks.slack.com/services/…", receiver.url)
    reader.stand_in("https://searxng.example.com", receiver.url)
    reader.stand_in('"…"', '"the-readers-own-secret"')
    reader.stand_in('"agent_id": 1,', f'"agent_id": {reader.agent_id},')
    if "mcp-servers" in block.text:
        (remote := reader.enter(running_remote())).offer("find")
        remote.demands = ("authorization", "Bearer the-readers-own-secret")
        reader.stand_in("https://crm.example.com/mcp", remote.url)
    reader.follow(block)


@scene("reference/notifications", "standardwebhooks")
def a_real_delivery_is_verified(reader, block):
    receiver = reader.enter(Receiver())
    webhook = reader.api.post("/webhooks", name="signed", kind="webhook", url=receiver.url)
    reader.api.post(f"/webhooks/{webhook['id']}/test")
    sent = receiver.next()
    given = f"secret = {webhook['secret']!r}\nclass request: body, headers = {sent.body!r}, {sent.headers!r}"
    assert reader.python(block, given, "print(event['type'])") == "test\n"


@scene("reference/limits", "over its rate")
def the_refusal_is_quoted_exactly(reader, block):
    rates = RateLimiter("This key", Unauthorized)

    def flood():
        for _ in range(1_000_000):
            with rates.count_request("a key"):
                pass

    with pytest.raises(TooManyRequests) as refusal:
        flood()
    assert reader.data(block) == {"error": str(refusal.value)}


@scene("reference/skills", "name: refunds")
def the_skill_of_the_next_block(reader, block):
    reader.write("refunds/SKILL.md", reader.text(block))
    reader.write("refunds/rules/eu.md", "Fourteen days.")
    shutil.make_archive(reader.terminal.folder / "refunds", "zip", reader.terminal.folder, "refunds")


@scene("reference/streams", "curl -N")
def the_stream_looks_as_shown(reader, block):
    command, shown = reader.text(block).removeprefix("$ ").split("\n", 1)
    streamed = reader.shell(command)
    assert streamed.splitlines()[:2] == shown.splitlines()[:2]
    real, quoted = (json.loads(text.splitlines()[2][6:].replace("{…}", "{}")) for text in (streamed, shown))
    assert real.keys() == quoted.keys()


@scene("reference/streams", "phx_join")
def the_frame_joins(reader, block):
    reader.stand_in("agent:3", f"agent:{reader.agent_id}")
    reader.stand_in('"run_id": 7', f'"run_id": {reader.run_id}')
    url = f"ws://127.0.0.1:{reader.server.port}/socket/websocket?token={reader.api.key}&vsn=2.0.0"
    with connect(url, proxy=None) as socket:
        socket.send(reader.text(block))
        assert [json.loads(socket.recv(30))[3] for _ in range(3)] == ["phx_reply", "llm_response", "completed"]


@scene("reference/summaries", '"class"')
def a_real_entry_has_those_keys(reader, block):
    run_id = reader.api.send(reader.rehearse("looker", calling("look", at="sky"), SAYING_THE_RESULT))
    reader.api.reaches(run_id, "completed")
    (entry,), shown = reader.api.get(f"/runs/{run_id}/summary")["timeline"], reader.data(block)
    assert (entry.keys(), entry["call"], entry["class"]) == (shown.keys(), shown["call"], shown["class"])


@scene("operations/monitoring", "alert:")
def the_alerts_name_real_metrics(reader, block):
    token = reader.server.env["HANDRAIL_METRICS_TOKEN"]
    scraped = httpx2.get(f"{reader.server.url}/metrics", headers={"Authorization": f"Bearer {token}"}, trust_env=False)
    for rule in reader.data(block):
        (metric,) = re.findall(r"handrail_\w+", rule["expr"])
        assert re.search(rf"^(# TYPE )?{metric}\b", scraped.text, re.MULTILINE), metric


@scene("guides/migrate-from-tantra", "./sessions")
def journals_in_files(reader, block):
    shutil.copytree(_JOURNALS / "files", reader.terminal.folder / "sessions")
    with closing(sqlite3.connect(reader.terminal.folder / "tantra.db")) as store:
        store.executescript((_JOURNALS / "sqlite.sql").read_text())
    reader.follow(block)
    assert "import" in {run["trigger_type"] for run in reader.api.get("/runs")}


@scene("guides/migrate-from-tantra", "postgresql://")
def journals_in_postgresql(reader, block):
    reader.stand_in("postgresql://reader@db/app", url := reader.new_database())
    with psycopg.connect(url) as store:
        store.execute((_JOURNALS / "postgres.sql").read_text())
    reader.follow(block)


@scene("operations/production", "/var/lib/handrail")
def one_machine(reader, block):
    reader.leave_the_server()
    reader.stand_in("/var/lib/handrail", str(reader.terminal.folder / "lib"))
    reader.stand_in("https://agents.example.com", f"https://127.0.0.1:{reader.server.port}")
    assert reader.served_at(reader.follow(block))


@scene("operations/backups", "handrail restore")
def the_backup_is_restored(reader, block):
    (backup,) = reader.terminal.folder.glob("handrail-*.db")
    reader.stand_in("handrail-2026-03-01.db", backup.name)
    reader.stand_in("/safe", reader.server.env["HANDRAIL_DATA_DIR"])
    reader.leave_the_server()
    _serves_the_same_run(reader, block)


@scene("operations/backups", "handrail move-to")
def what_was_restored_is_moved(reader, block):
    reader.terminal.env["HANDRAIL_DATA_DIR"] = "./restored"
    reader.stand_in("postgresql://handrail:PASSWORD@db.example.com/handrail", reader.new_database())
    _serves_the_same_run(reader, block)


def _serves_the_same_run(reader, block):
    with Api(reader.served_at(reader.follow(block)), reader.api.key) as api:
        assert api.run(reader.run_id)["state"] == "completed"
    reader.terminal.stop()


@scene("operations/backups", "/retention")
def back_at_the_server(reader, block):
    reader.terminal.env["HANDRAIL_KEY"] = reader.api.key
    reader.follow(block)


@scene("reference/sdk", "def refund")
def the_tool_of_the_next_block(reader, block):
    reader.python(block, "class payments:\n    def refund(order, amount, key): return {'refunded': amount}")


@scene("reference/sdk", "client.approve")
def a_question_and_an_approval(reader, block):
    steps = calling("ask_human", question="How much?"), calling("refund", order_id=1042, amount="{result}")
    agent_id = reader.rehearse("support", *steps, SAYING_THE_RESULT)
    reader.api.put(f"/agents/{agent_id}", policy={"rules": [{"tool": "refund", "verdict": "ask"}]})
    printed = reader.python(block, typed="12.50\ny\n")
    assert json.loads(printed.rpartition("[y/n] ")[2]) == {"refunded": "12.50"}


@scene("reference/sdk", "launched_run_id")
def a_childs_stream(reader, block):
    reader.rehearse("child", {"say": "Found it."})
    parent = reader.rehearse("parent", calling("launch_agent", agent_name="child", message="Look"), {"say": "Done."})
    given = f"from handrail import Client\nclient, run_id = Client(), {reader.api.send(parent)}"
    assert "Found it." in reader.python(block, given)


_ORDERS = """
from collections import namedtuple
from pydantic_ai import FunctionToolset, RunContext
Shop, orders = namedtuple("Shop", "user"), FunctionToolset()
@orders.tool
def whose_orders(ctx: RunContext) -> str:
    return ctx.deps.user
"""
_FILES = """
from mcp.server import MCPServer
server = MCPServer("files")
@server.tool()
def read_file() -> str:
    return "A file"
server.run()
"""


@scene("reference/sdk", "worker.toolset")
def both_toolsets_are_served(reader, block):
    reader.write("files.py", _FILES)
    # Starting the MCP server can take a busy machine longer than the five seconds that pydantic-ai allows.
    reader.stand_in("keep_alive=False))", "keep_alive=False), init_timeout=60)")
    reader.python(block, _WORKER + _ORDERS, "worker.run()")
    calls = {"calls": [{"name": "whose_orders"}, {"name": "read_file"}]}
    run_id = reader.api.send(reader.rehearse("clerk", calls, SAYING_THE_RESULT), metadata={"user": "ann"})
    assert re.fullmatch("ann\n.*A file.*", reader.api.reaches(run_id, "completed")["output"])


@scene("reference/sdk", "worker.model")
def the_model_is_served(reader, block):
    reader.stand_in("http://127.0.0.1:11434", reader.enter(MockProvider(lambda request: "From Ollama.")).url)
    reader.python(block, _WORKER, "worker.run()")
    assert reader.answer_of(reader.api.agent("homely", model="local")) == "From Ollama."


_JUDGING = """
from pydantic import BaseModel
from pydantic_ai import FunctionToolset
class Verdict(BaseModel):
    score: int
def library_of(tenant):
    return FunctionToolset()
"""


@scene("reference/sdk", "worker.agent")
def both_agents_are_served(reader, block):
    def respond(request):
        return Reply(calls=[Call("final_result", {"score": 7})]) if request.tools else "Two sources."

    provider = reader.enter(MockProvider(respond))
    reader.terminal.own.add(address_of(provider.url))
    reader.terminal.env |= {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "sk-mock"}
    reader.python(block, _WORKER + _JUDGING, "worker.run()")
    assert json.loads(reader.answer_of(reader.id_of("judge"))) == {"score": 7}
    assert reader.answer_of(reader.id_of("researcher")) == "Two sources."
