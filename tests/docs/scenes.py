"""A scene runs one block of the manual: it sets up what the block assumes, and checks what the page promises.

A block with no scene only has to succeed. The scenes are in the order of the manual's parts.
"""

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
from tests.docs.manual import ROOT, blocks
from tests.docs.terminal import address_of
from tests.mcp.server import running_remote
from tests.support.api import Api
from tests.support.http_receiver import Receiver
from tests.support.provider import Call, MockProvider, Reply
from tests.support.provider.google_accounts import key_file
from tests.support.slack import Slack

SCENES = {}
_JOURNALS = ROOT / "tests/tantra/journals/1.1"
_WORKER = "from handrail import Worker\nworker = Worker()\n"
_OLLAMA = "http://127.0.0.1:11434"


def scene(page, words):
    def keep(function):
        SCENES[f"docs/{page}.md", words] = function
        return function

    return keep


def calling(tool, **arguments):
    return {"calls": [{"name": tool, "arguments": arguments}]}


SAYING_THE_RESULT = {"say": "{result}"}


# Start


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


# Guides


@scene("guides/add-a-model", '"secret"')
@scene("guides/connect-an-mcp-server", "mcp-servers")
@scene("guides/use-the-web", "searxng")
@scene("guides/start-runs-automatically", "/triggers")
@scene("guides/start-runs-automatically", "/hooks")
@scene("guides/get-notified", "hooks.slack.com")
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


@scene("guides/keep-agents-in-files", "handrail export")
def what_was_applied_is_exported(reader, block):
    reader.follow(block)
    assert "Answer briefly." in (reader.terminal.folder / "acme.yaml").read_text()


@scene("guides/add-a-model", "base_url")
def the_local_model_answers(reader, block):
    reader.stand_in(_OLLAMA, reader.enter(MockProvider(lambda request: "From Ollama.")).url)
    reader.follow(block)
    assert reader.answer_of(reader.id_of("private-assistant")) == "From Ollama."


@scene("guides/use-your-cloud", "key.json")
def the_key_file_is_stored(reader, block):
    reader.write("key.json", key_file())
    reader.follow(block)


@scene("guides/use-your-cloud", "provider: azure")
def the_deployment_answers(reader, block):
    provider = reader.enter(MockProvider(lambda request: f"From {request.body['model']}."))
    provider.deployments["support-prod"] = "gpt-6.1-sol"
    reader.stand_in("https://acme.openai.azure.com", f"{provider.url}/azure")
    reader.follow(block)
    assert reader.answer_of(reader.api.agent("on-azure", model="gpt")) == "From support-prod."


@scene("guides/write-tools", "handrail chat")
def the_agent_calls_the_tool(reader, block):
    reader.script(support=[calling("order_status", order_id=1042), SAYING_THE_RESULT])
    assert "shipped" in reader.follow(block)


@scene("guides/write-tools", "def refund")
def the_refund_gets_an_exact_amount_and_a_key(reader, block):
    reader.python(block, "class payments:\n    def refund(order, amount, key): return [amount, bool(key)]")
    clerk = reader.rehearse("clerk", calling("refund", order_id=1042, amount="12.50"), SAYING_THE_RESULT)
    assert json.loads(reader.answer_of(clerk)) == ["12.50", True]


@scene("guides/use-files-in-tools", "client.download")
def the_report_is_saved(reader, block):
    reader.script(analyst=[calling("count_orders", orders="{file}"), SAYING_THE_RESULT])
    assert reader.follow(block) == "- Lamp: 2\n- Desk: 1\n"


@scene("guides/require-approval", "verdict: deny")
def only_the_large_refund_waits(reader, block):
    reader.follow(block)
    reader.script(support=[calling("refund", order_id=1042, amount=amount) for amount in (100, 250)])
    reader.api.send(reader.id_of("support"))
    (ask,) = reader.api.open_asks()
    assert ask["arguments"]["amount"] == 250


@scene("guides/require-approval", "/policy/explain")
def the_verdict_is_explained(reader, block):
    assert json.loads(reader.follow(block))["data"]["verdict"] == "ask"


@scene("guides/delegate", "handrail chat")
def the_lead_reads_the_report(reader, block):
    launch = calling("launch_agent", agent_name="researcher", message="{input}")
    reader.script(lead=[launch, SAYING_THE_RESULT], researcher=[{"say": "Three sources agree."}])
    assert "Three sources agree." in reader.follow(block)


@scene("guides/call-from-your-program", "client.approve")
def a_question_and_an_approval(reader, block):
    shutil.copy(ROOT / "examples/starter/worker.py", reader.terminal.folder)
    reader.shell("python worker.py")
    reader.api.put(f"/agents/{reader.agent_id}", policy={"rules": [{"tool": "add_note", "verdict": "ask"}]})
    reader.script(assistant=[calling("ask_human", question="When?"), calling("add_note", text="{result}")])
    assert "[y/n]" in reader.python(block, typed="Friday\ny\n")
    assert (reader.terminal.folder / "notes.txt").read_text() == "Friday\n"


@scene("guides/call-from-your-program", "TextDelta")
def the_answer_is_streamed(reader, block):
    reader.script(assistant=[{"say": "You have one note."}])
    assert reader.follow(block) == "You have one note."


@scene("guides/chat-from-a-browser", "create_token")
def the_server_makes_a_token(reader, block):
    reader.stand_in("https://shop.example.com", reader.server.url)
    token, agent_id = reader.follow(block).split()
    reader.sign_in(token)
    assert reader.api.get("/agents") == [{"id": int(agent_id), "name": "assistant"}]


@scene("guides/serve-tools-over-mcp", "handrail_call_status")
def the_edited_refund_reaches_the_mcp_client(reader, block):
    reader.follow(
        next(each for each in blocks(ROOT / "docs/guides/require-approval.md") if "worker.run()" in each.text)
    )
    printed = reader.follow(block)
    assert printed.startswith(f"pending {reader.server.url}/t/")
    assert re.search(r"Refunded 200\S* of order 1042.\s+\[A person changed", printed)


@scene("guides/serve-many-users", "list_conversations")
def the_user_and_staff_each_answer_their_question(reader, block):
    printed = ["user Which order?", "staff May I refund A-1001?", "My manager says: Yes", "['ticket-7']"]
    assert reader.follow(block).splitlines() == printed


@scene("guides/erase-an-end-user", "erase_end_user")
def the_user_is_exported_and_erased(reader, block):
    assert reader.follow(block).splitlines() == ["eve.json", "1", "0 True"]


@scene("guides/serve-many-users", "my_orders")
def the_tool_knows_the_user(reader, block):
    reader.follow(block)
    run_id = reader.api.send(reader.rehearse("clerk", calling("my_orders"), SAYING_THE_RESULT), user="ann")
    assert reader.api.reaches(run_id, "completed")["output"] == '["A-1001"]'


@scene("guides/test-with-a-scripted-model", "handrail chat")
def the_script_plays(reader, block):
    assert "My colleague says: Yes" in reader.follow(block)


@scene("guides/add-skills-and-memory", "name: refunds")
def the_skill_is_saved(reader, block):
    reader.write("refunds/SKILL.md", reader.text(block))
    reader.write("refunds/rules/eu.md", "Fourteen days.")


@scene("guides/use-pydantic-ai", "FunctionToolset")
def the_toolset_gets_its_deps(reader, block):
    reader.follow(block)
    run_id = reader.api.send(reader.rehearse("clerk", calling("my_orders"), SAYING_THE_RESULT), user="ann")
    assert reader.api.reaches(run_id, "completed")["output"] == "ann has no open orders."


_FILES = """
from mcp.server import MCPServer
server = MCPServer("files")
@server.tool()
def read_file() -> str:
    return "A file"
server.run()
"""


@scene("guides/use-pydantic-ai", "StdioTransport")
def the_stdio_server_is_served(reader, block):
    reader.write("files.py", _FILES)
    reader.python(block, _WORKER, "worker.run()")
    assert "A file" in reader.answer_of(reader.rehearse("filer", calling("read_file"), SAYING_THE_RESULT))


@scene("guides/use-pydantic-ai", "worker.model")
def the_model_is_served(reader, block):
    reader.stand_in(_OLLAMA, reader.enter(MockProvider(lambda request: "From Ollama.")).url)
    reader.python(block, _WORKER, "worker.run()")
    assert reader.answer_of(reader.api.agent("homely", model="laptop")) == "From Ollama."


def _mock_openai(reader, reply):
    provider = reader.enter(MockProvider(lambda request: reply))
    reader.terminal.own.add(address_of(provider.url))
    reader.terminal.env |= {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "sk-mock"}


@scene("guides/use-pydantic-ai", "worker.agent")
def the_agent_is_served(reader, block):
    _mock_openai(reader, Reply(calls=[Call("final_result", {"score": 7})]))
    reader.python(block, _WORKER, "worker.run()")
    assert json.loads(reader.answer_of(reader.id_of("judge"))) == {"score": 7}


@scene("guides/get-notified", "standardwebhooks")
def a_real_delivery_is_verified(reader, block):
    receiver = reader.enter(Receiver())
    webhook = reader.api.post("/webhooks", name="signed", kind="webhook", url=receiver.url)
    reader.api.post(f"/webhooks/{webhook['id']}/test")
    sent = receiver.next()
    given = f"secret = {webhook['secret']!r}\nclass request: body, headers = {sent.body!r}, {sent.headers!r}"
    assert reader.python(block, given, "print(event['type'])") == "test\n"


@scene("guides/approve-in-slack", "create_notification")
def the_app_posts_in_its_channel(reader, block):
    slack = reader.enter(Slack())
    slack.install(reader.api.get("/slack/manifest"))
    reader.terminal.own.add(address_of(slack.url))
    reader.terminal.env |= {"SLACK_BOT_TOKEN": slack.bot_token, "SLACK_SIGNING_SECRET": slack.signing_secret}
    reader.stand_ins["channel="] = f"url={slack.url!r}, channel="
    reader.python(block)
    (app,) = reader.api.get("/webhooks")
    assert app["url"] == slack.url
    reader.api.post(f"/webhooks/{app['id']}/test")
    slack.message("A test from Handrail")


@scene("guides/handle-an-incident", "handrail pause --agent")
def a_new_message_waits(reader, block):
    reader.script(assistant=[calling("wait", seconds=0, reason="ann@example.com"), {"say": "Done."}])
    reader.api.reaches(reader.api.send(reader.agent_id, user="ann"), "completed")
    reader.follow(block)
    assert "wrong customers" in reader.api.run(reader.api.send(reader.agent_id))["blocked_on"]


@scene("guides/handle-an-incident", "count_calls")
def the_call_and_its_user_are_found(reader, block):
    affected, call, runs = reader.follow(block).splitlines()
    assert (affected, call.endswith("succeeded ann"), runs.endswith("[]")) == ("Users affected: 1", True, False)


@scene("guides/handle-an-incident", "handrail resume")
def the_waiting_run_goes_on(reader, block):
    (waiting,) = reader.api.get("/runs", state="blocked")
    assert "wrong customers" in reader.follow(block)
    reader.api.reaches(waiting["id"], "completed")


@scene("guides/debug-a-run", "/summary")
def the_summary_gives_the_error(reader, block):
    reader.script(assistant=[{"error": {"status": 400, "message": "Bad prompt"}}])
    failed = reader.api.reaches(reader.api.send(reader.agent_id), "failed")
    reader.terminal.env["RUN_ID"] = str(failed["id"])
    assert "Bad prompt" in json.loads(reader.follow(block))["data"]["reason"]


@scene("guides/debug-a-run", "/retry")
@scene("guides/debug-a-run", "/fork")
def the_new_run_completes(reader, block):
    reader.script(assistant=[{"say": "Fixed."}])
    assert reader.api.reaches(json.loads(reader.follow(block))["run_id"], "completed")["output"] == "Fixed."


@scene("guides/host-many-customers", "def plan")
def the_shared_worker_serves_another_tenant(reader, block):
    def is_online(printed):
        return any(tool["name"] == "plan" and tool["online"] for tool in reader.api.get("/tools"))

    reader.write("shared.py", reader.text(block))
    reader.terminal.run("python shared.py", is_up=is_online)
    clerk = reader.rehearse("clerk", calling("plan"), SAYING_THE_RESULT)
    assert reader.answer_of(clerk) == "acme is on the team plan."


@scene("guides/host-many-customers", "update_installation_policy")
def the_installations_rule_is_set(reader, block):
    reader.follow(block)
    with Api(reader.server.url, reader.terminal.env["HANDRAIL_KEY"]) as owner:
        saved = owner.get("/installation/policy")
        owner.put("/installation/policy", rules=[])  # The other pages share this installation.
    assert saved["rules"][0]["approvers"] == ["owner"]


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


@scene("guides/try-a-change", "start_eval")
def the_draft_acts_as_the_recording_did(reader, block):
    assert re.search(r"completed: 0 of \d+ changed, 0 in the control", reader.follow(block))


@scene("guides/gate-a-pull-request", "handrail eval")
def the_gate_passes(reader, block):
    assert "1 passed, 0 failed" in reader.follow(block)
    assert "Must not call ask_human" in (reader.terminal.folder / "junit.xml").read_text()


# Reference


@scene("reference/policies", '"exclude_requester"')
def a_quorum(reader, block):
    reader.api.post("/groups", name="finance")
    reader.api.put("/policy", **reader.data(block))


@scene("reference/policies", '"otherwise"')
def a_policy(reader, block):
    reader.api.put("/policy", **reader.data(block))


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


@scene("reference/skills", "refunds.zip")
def the_skill_of_the_guide_is_uploaded(reader, block):
    the_skill_is_saved(reader, blocks(ROOT / "docs/guides/add-skills-and-memory.md")[0])
    shutil.make_archive(reader.terminal.folder / "refunds", "zip", reader.terminal.folder, "refunds")
    reader.follow(block)


@scene("reference/pydantic-ai", "worker.agent")
def the_factory_is_served(reader, block):
    _mock_openai(reader, "Two sources.")
    library = "from pydantic_ai import FunctionToolset\ndef library_of(tenant): return FunctionToolset()"
    reader.python(block, _WORKER + library, "worker.run()")
    assert reader.answer_of(reader.id_of("researcher")) == "Two sources."


@scene("reference/sdk", "launched_run_id")
def a_childs_stream(reader, block):
    reader.rehearse("child", {"say": "Found it."})
    parent = reader.rehearse("parent", calling("launch_agent", agent_name="child", message="Look"), {"say": "Done."})
    given = f"from handrail import Client\nclient, run_id = Client(), {reader.api.send(parent)}"
    assert "Found it." in reader.python(block, given)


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


# Operations


@scene("operations/production", "/var/lib/handrail")
def one_machine(reader, block):
    reader.leave_the_server()
    reader.stand_in("/var/lib/handrail", str(reader.terminal.folder / "lib"))
    reader.stand_in("https://agents.example.com", f"https://127.0.0.1:{reader.server.port}")
    assert reader.served_at(reader.follow(block))


@scene("operations/monitoring", "alert:")
def the_alerts_name_real_metrics(reader, block):
    token = reader.server.env["HANDRAIL_METRICS_TOKEN"]
    scraped = httpx2.get(f"{reader.server.url}/metrics", headers={"Authorization": f"Bearer {token}"}, trust_env=False)
    for rule in reader.data(block):
        (metric,) = re.findall(r"handrail_\w+", rule["expr"])
        assert re.search(rf"^(# TYPE )?{metric}\b", scraped.text, re.MULTILINE), metric


@scene("operations/backups", "handrail restore")
def the_backup_is_restored(reader, block):
    (backup,) = reader.terminal.folder.glob("handrail-*.db")
    reader.stand_in("handrail-2026-03-01.db", backup.name)
    reader.stand_in("/safe", reader.server.env["HANDRAIL_DATA_DIR"])
    reader.leave_the_server()
    with Api(reader.served_at(reader.follow(block)), reader.api.key) as api:
        assert api.run(reader.run_id)["state"] == "completed"


@scene("operations/scaling", "handrail move-to")
def an_installation_on_sqlite_is_moved(reader, block):
    reader.leave_the_server()
    reader.shell("handrail init --provider scripted")
    reader.stand_in("postgresql://handrail:PASSWORD@db.example.com/handrail", reader.new_database())
    with Api(reader.served_at(reader.follow(block)), (reader.terminal.folder / "admin.key").read_text().strip()) as api:
        assert [agent["name"] for agent in api.get("/agents")] == ["assistant"]
