"""Exporting and erasing an end user."""

import base64
import json
import os
import secrets
import subprocess
import tracemalloc
from pathlib import Path
from urllib.parse import quote

import pytest
from django.db import connection

from handrail_server.agents.models import Memory
from handrail_server.integrations.notifications.models import Delivery
from handrail_server.integrations.retention import end_user_export, erasure
from handrail_server.runs import bulk
from handrail_server.runs.actions import deletion, forking
from handrail_server.runs.models import PendingErasure, Run, RunningTotal, Task
from handrail_server.runs.search import removal as search_removal
from handrail_server.tenants.audit_chain.verification import ChainCheck
from handrail_server.tenants.base.encryption import can_decrypt, decrypt
from handrail_server.tenants.base.errors import Conflict
from handrail_server.tenants.models import AuditEntry, Receipt
from tests.retention.text_search import tables_with
from tests.runs.family import launch
from tests.support.concurrently import together
from tests.support.files import returns_file, upload
from tests.support.http_receiver import Receiver
from tests.support.waiting import until
from tests.support.worker import call, tool

ERASED = """
    evals_evalcall evals_evalcase evals_suiterun
    agents_memory notifications_delivery notifications_slackmessage runs_ask runs_conversation runs_event runs_file
    runs_filechunk runs_indexedrun runs_mcpsession runs_pendingerasure runs_prompt runs_run runs_runfile
    runs_searchentry runs_task runs_toolcall tenants_auditentry tenants_receipt tenants_usertoken
    runs_completion runs_directcall runs_feedback
"""
"""The tables that can hold an end user's text or name, or that belong to one of their runs."""
FULL_TEXT_INDEXES = ("agents_memory_index", "runs_search_index")
"""On SQLite, each has several tables. An erasure scrubs them."""
IDS_FIGURES_AND_DIGESTS = """
    runs_erasedrun runs_modelcooldown runs_runchange runs_runningtotal runs_search_scrub runs_usage tantra_importedtree
    tenants_auditchain tenants_auditlink triggers_hookdelivery
"""
STAFF_AND_SETTINGS = """
    evals_eval evals_suite
    agents_agent agents_agentversion agents_cataloguetool agents_installation agents_mcpserver agents_pause agents_skill
    agents_skillfile agents_tenantpolicy notifications_webhook oidc_identity runs_holder runs_offlineworker
    tenants_apikey tenants_credential tenants_group tenants_groupmember tenants_invitation tenants_member
    tenants_nodestart tenants_passwordreset tenants_searchendpoint tenants_signinlink tenants_tenant tenants_user
    tenants_allowedorigin tenants_vaultmodel triggers_hook triggers_schedule
"""
FRAMEWORK = ("auth_", "axes_", "django_")
"""Accounts, sign-ins and sessions of staff, and migrations."""


def test_every_table_is_classified(database):
    """If this fails for a new table, decide whether it can hold an end user's text or name. If it can, erase and export
    it, and put a marker in it in `leave_traces`.
    """
    tables = {name for name in connection.introspection.table_names() if not name.startswith(FULL_TEXT_INDEXES)}
    classified = {*ERASED.split(), *IDS_FIGURES_AND_DIGESTS.split(), *STAFF_AND_SETTINGS.split()}
    assert {name for name in tables if not name.startswith(FRAMEWORK)} ^ classified <= {"runs_search_scrub"}


@pytest.fixture(autouse=True)
def _vacuum_at_any_size(monkeypatch):
    """Other tests may have made the shared database large."""
    monkeypatch.setattr(deletion, "_VACUUM_BYTES", float("inf"))


def path_of(user):
    return f"/end-users/{quote(user, safe='')}"


def new_marker():
    """Digits, which neither index stems or splits."""
    return f"{secrets.randbelow(10**20):020}"


def is_in_database(marker):
    """Searches PostgreSQL's dump or SQLite's raw files, and the receipts that the vault keys decrypt."""
    if bulk.on_postgres():
        dump = subprocess.run(["pg_dump", os.environ["HANDRAIL_DATABASE_URL"]], capture_output=True, check=True).stdout
    else:
        # Another process reads them, because closing a file here would drop this process's locks on it.
        files = Path(name := connection.settings_dict["NAME"]).parent.glob(f"{Path(name).name}*")
        dump = subprocess.run(["cat", *files], capture_output=True, check=True).stdout
    replies = "".join(decrypt(each) for each in Receipt.objects.values_list("reply", flat=True) if can_decrypt(each))
    text = marker[6:].encode()  # A full-text index omits the prefix that a word shares with the previous word.
    return text in dump or text.hex().encode() in dump or text in replies.encode()


@pytest.fixture
def shop(api, model, connect):
    """An agent with all that can store text, a worker for its tool, and a receiver of its notifications."""
    worker = connect(tools=[tool("refund", requires_approval=True)])
    total = {"per": ["to", "@user"], "within": 600, "over": 5}
    api.put(
        "/policy",
        rules=[{"tool": "refund", "verdict": "deny", "total": total}, {"tool": "memory_write", "verdict": "allow"}],
    )
    with Receiver() as receiver:
        api.post("/webhooks", name="ours", url=receiver.url, events=["ask.opened", "ask.decided", "run.completed"])
        yield api.agent(delegation="persisted", memory=True), worker


def leave_traces(api, model, shop, user, text):
    """Puts `text` everywhere that a user's text can go. One conversation is deleted, and one stays live."""
    agent, worker = shop

    def once():
        return {"Idempotency-Key": secrets.token_hex()}

    api.post(f"/agents/{agent}/memories", headers=once(), title=text, body=text, user=user)
    api.post("/tokens", headers=once(), user=user, agents=[agent])
    file = upload(api, f"{text}.txt", text.encode(), headers=once())
    details = {"metadata": {"who": text}, "context": {"data": {"who": text}}, "files": [file["id"]]}
    first = api.send(agent, f"Of {text}", user=user, conversation_key=f"first-{text}", **details)
    opening = model.request()
    created = call("create_agent", name="made", description=text, instructions=f"Serve {text}")
    model.say(opening, text, created, call("memory_write", title=f"Note {text}", body=text, tags=[text]))
    model.calls(launch(text, agent_name="made"))
    model.say(model.request(), text)
    model.calls(call("ask_human", question=f"{text}?", audience="user"))
    api.post(f"/asks/{api.open_asks()[0]['id']}/answer", answer=text, on_behalf_of=user)
    model.calls(call("refund", to=text))
    api.post(f"/asks/{api.open_asks()[0]['id']}/approve", arguments={"to": f"{text}!"})
    task = worker.tool_task()
    upload(api, f"unnamed-{text}.txt", text.encode(), path=f"/tasks/{task['task_id']}/files")
    returns_file(api, worker, task, f"receipt-{text}.txt", text.encode())
    model.say(model.request(), text)
    api.reaches(first, "completed")
    api.post(f"/runs/{first}/feedback", thumb="down", comment=text)

    suite = api.post("/suites", name=secrets.token_hex(4), agent=agent)
    api.put(f"/suites/{suite['id']}/runs/{first}", checks=[{"kind": "output_contains", "text": text}])
    tried = api.post("/evals", headers=once(), agent=agent, runs={"suite": suite["name"]})["id"]
    for task in [model.request() for _ in range(api.run(first)["step"])]:
        model.say(task, f"Draft {text}", call("refund", to=text))
    until(lambda: api.get(f"/evals/{tried}")["status"] == "completed")

    fork = api.post(f"/runs/{first}/fork", step=4, message=f"Again {text}")["run_id"]
    model.calls(call("ask_human", question=f"Deleted {text}?", audience="user"))
    api.post(f"/asks/{api.open_asks()[0]['id']}/answer", answer=f"Deleted {text}")
    model.request()
    api.post(f"/runs/{fork}/cancel", force=True)
    model.push("cancel")
    api.post(f"/runs/{fork}/retry")
    model.request()
    api.delete(f"/agents/{agent}/conversations/{Run.objects.get(id=fork).conversation.key}")

    api.send(agent, f"Live {text}", user=user, conversation_key=f"live-{text}")
    model.request()
    api.send(agent, f"Queued {text}", conversation_key=f"live-{text}", if_busy="queue")
    until(lambda: len(api.get("/runs", q=text)) == 5)
    until(lambda: not Delivery.objects.filter(body__contains=text).exclude(status="delivered").exists())


def test_after_an_erasure_no_marker_is_in_the_database_and_the_rest_stays(admin, api, model, shop):
    name, text, kept = new_marker(), new_marker(), new_marker()
    user = f"shop/{name}"
    leave_traces(api, model, shop, "bob", kept)
    leave_traces(api, model, shop, user, text)
    assert is_in_database(name)
    assert is_in_database(text)
    holding = tables_with(name) | tables_with(text)
    assert {table for table in holding if not table.startswith(FULL_TEXT_INDEXES)} <= set(ERASED.split())
    assert holding >= {"agents_memory", "notifications_delivery", "runs_prompt", "runs_searchentry", "runs_toolcall"}
    assert holding >= {
        "evals_evalcall",
        "evals_evalcase",
        "evals_suiterun",
        "runs_ask",
        "runs_filechunk",
        "tenants_auditentry",
    }

    def others():
        totals = list(RunningTotal.objects.filter(tenant_id=admin.tenant.id).order_by("id").values())
        export = api.get("/end-users/bob") | {"exported_at": None}
        return totals, export

    before, usage = others(), api.get("/usage")
    counted = api.delete(f"{path_of(user)}?dry_run=true")
    expected = {"conversations": 3, "runs": 5, "live_runs": 3, "asks": 2, "files": 2, "memories": 2, "erased_at": None}
    assert counted.items() >= expected.items()
    assert api.delete(path_of(user), 409)["live_runs"] == 3
    assert api.delete(f"{path_of(user)}?dry_run=true") == counted

    erased = api.delete(f"{path_of(user)}?force=true")
    assert erased | {"dry_run": True, "erased_at": None} == counted
    assert (tables_with(name), tables_with(text[6:])) == (set(), set())
    assert not is_in_database(name)
    assert not is_in_database(text)
    assert is_in_database(kept)
    assert others() == before
    assert len(before[0]) == 2
    assert Task.objects.filter(tenant_id=admin.tenant.id).count() == 2
    # The two model calls that were cancelled are charged.
    assert sum(row["requests"] for row in api.get("/usage")) == sum(row["requests"] for row in usage) + 2

    (entry,) = api.get("/audit", target=erased["audit_target"])
    assert (entry["action"], entry["actor"], entry["details"]["runs"]) == ("end_user.erase", "key:admin", 5)
    again = api.delete(path_of(user))
    assert (again["runs"], again["audit_entries"], again["audit_target"]) == (0, 0, erased["audit_target"])


def test_an_export_has_all_that_is_held_about_the_user_and_nothing_else(api, model, shop, monkeypatch):
    for bound in ("_IDS_AT_ONCE", "_CHARS_AT_ONCE"):
        monkeypatch.setattr(end_user_export, bound, 2)
    leave_traces(api, model, shop, "ann", text := new_marker())
    api.send(shop[0], "Of Bob", user="bob")
    data = api.get("/end-users/ann")
    counted = api.delete("/end-users/ann?dry_run=true")
    for name in ("runs", "asks", "calls", "files", "memories", "notifications", "audit_entries"):
        assert len(data[name]) == counted[name] > 0, name
    assert all(text in json.dumps(rows) for rows in data.values() if isinstance(rows, list))
    assert "Of Bob" not in json.dumps(data)
    assert f"Queued {text}" in json.dumps(data["runs"])
    assert f"Deleted {text}" in json.dumps(data["audit_entries"])
    for run in data["runs"]:
        events = [event for event in data["events"] if event["run_id"] == run["id"]]
        assert events == [event | {"run_id": run["id"]} for event in api.get(f"/runs/{run['id']}/events")]
    assert {base64.b64decode(file["content_base64"]) for file in data["files"]} == {text.encode()}
    (entry,) = api.get("/audit", action="end_user.export")
    assert (entry["target"], entry["details"]) == (counted["audit_target"], {})


def test_an_export_never_holds_a_whole_file(admin, api):
    content = os.urandom(8_000_001)
    api.send(api.agent(), user="ann", files=[upload(api, "large.bin", content)["id"]])
    assert base64.b64decode(api.get("/end-users/ann")["files"][0]["content_base64"], validate=True) == content
    tracemalloc.start()
    try:
        assert sum(map(len, end_user_export.export(admin, "ann"))) > len(content)
        assert tracemalloc.get_traced_memory()[1] < len(content) / 2
    finally:
        tracemalloc.stop()


def test_what_others_share_or_have_under_the_same_id_stays(api, api_as, outsider, model):
    agent, other = api.agent(delegation="oneshot_only"), api_as(outsider)
    file, theirs = upload(api, "terms.txt", b"Terms"), other.send(other.agent(), user="ann")

    def delegating(user):
        run_id = api.send(agent, user=user, files=[file["id"]])
        model.calls(call("delegate", name="once", instructions="The same.", message="Go"))
        assert model.request()["system_prompt"] == "The same."
        return next(run["id"] for run in api.get("/runs", user=user) if run["parent_run_id"] == run_id)

    _, bobs = delegating("ann"), delegating("Ann")
    api.post(f"/agents/{agent}/memories", title="Shared", body="Shared")
    erased = api.delete("/end-users/ann?force=true")
    model.push("cancel")
    assert (erased["files"], erased["shared_files"]) == (0, 1)
    assert api.http.get(f"/files/{file['id']}/content").content == b"Terms"
    assert len(api.get(f"/agents/{agent}/memories")) == 1
    assert other.run(theirs)
    elsewhere = other.delete("/end-users/ann?dry_run=true")
    assert elsewhere["erased_at"] is None
    assert elsewhere["audit_target"] != erased["audit_target"]
    assert len(api.get("/end-users/Ann")["prompts"]) == 2
    assert api.run(bobs)
    delegating("ann")  # The node has stored these prompts before, and must do so again.
    assert len(api.get("/end-users/ann")["prompts"]) == 2


@pytest.mark.parametrize(
    ("module", "step"),
    [(deletion, "purge_events"), (search_removal, "scrub_memories"), (erasure, "erase_details")],
    ids=["events", "index", "audit"],
)
def test_an_erasure_that_is_cut_off_is_finished_by_the_pruner(admin, api, model, shop, monkeypatch, module, step):
    leave_traces(api, model, shop, name := new_marker(), text := new_marker())
    monkeypatch.setattr(module, step, lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        erasure.erase(admin, name, force=True)
    monkeypatch.undo()
    state = api.delete(f"/end-users/{name}?dry_run=true")
    assert (state["unfinished"], state["erased_at"]) == (True, None)

    erasure.finish_pending()
    assert not is_in_database(name)
    assert not is_in_database(text)
    (entry,) = api.get("/audit", action="end_user.erase")
    assert (entry["actor"], entry["details"]["runs"]) == (admin.name, 5)


def test_a_message_that_arrives_meanwhile_is_erased_too(admin, api, monkeypatch):
    agent, scrub, arriving = api.agent(), search_removal.scrub_memories, 2

    def send_and_scrub():
        nonlocal arriving
        if (arriving := arriving - 1) >= 0:
            api.send(agent, user="ann", conversation_key="k")
        scrub()

    monkeypatch.setattr(search_removal, "scrub_memories", send_and_scrub)
    assert not api.delete("/end-users/ann")["unfinished"]
    assert api.get("/runs") == []

    arriving = 100
    assert "keep arriving" in api.delete("/end-users/ann", 409)["error"]
    arriving = 0
    assert not api.delete("/end-users/ann")["unfinished"]
    assert api.get("/runs") == []


def test_a_fork_that_was_planned_before_an_erasure_brings_nothing_back(admin, api, monkeypatch):
    run_id, commit = api.send(api.agent(), user="ann"), forking.commit

    def erase_and_commit(*command):
        erasure.erase(admin, "ann", force=True)
        return commit(*command)

    monkeypatch.setattr(forking, "commit", erase_and_commit)
    with pytest.raises(Conflict, match="has just been deleted"):
        forking.fork_run(admin, run_id, 0)
    assert api.get("/runs") == []


def test_no_copy_stays_of_rows_that_the_database_has_moved_between_pages(admin, api):
    agent, name = api.agent(), new_marker()
    notes = [{"user": name, "body": name} if number % 4 else {"user": "bob", "body": ""} for number in range(2000)]
    rows = [Memory(tenant=admin.tenant, agent_id=agent, title="x" * (at % 97), **note) for at, note in enumerate(notes)]
    Memory.objects.bulk_create(rows)
    assert api.delete(f"/end-users/{name}")["memories"] == 1500
    assert not is_in_database(name)


def test_a_repeated_request_does_not_bring_back_an_erased_memory(admin, api):
    path, request = f"/agents/{api.agent()}/memories", {"headers": {"Idempotency-Key": "1"}, "title": "A", "body": "B"}
    api.post(path, user="ann", **request)
    api.delete("/end-users/ann")
    assert "has been deleted since" in api.post(path, 409, user="ann", **request)["error"]
    assert not Memory.objects.filter(tenant=admin.tenant).exists()


def test_two_erasures_at_once_go_in_small_transactions(admin, api, monkeypatch):
    agent, name, sizes, delete_trees = api.agent(), new_marker(), [], deletion.delete_trees
    for _ in range(45):
        api.post(f"/runs/{api.send(agent, name, user=name)}/steer", message=name)
    monkeypatch.setattr(erasure, "_ROWS_AT_ONCE", 20)
    monkeypatch.setattr(deletion, "delete_trees", lambda ids: sizes.append(len(ids)) or delete_trees(ids))
    faults = list(ChainCheck().faults())  # Other tests share the log, and may have changed it.
    together(*[lambda: api.delete(f"/end-users/{name}?force=true")] * 2)
    assert list(ChainCheck().faults()) == faults
    assert max(sizes) == 20
    assert not is_in_database(name)
    records = AuditEntry.objects.filter(tenant=admin.tenant, action__startswith="end_user.erase")
    erased = [record.details["audit_entries"] for record in records]
    assert (sum(erased), max(erased)) == (45, 20)
    assert not PendingErasure.objects.filter(tenant=admin.tenant).exists()


@pytest.mark.parametrize("user", ["%20ann", "a%00b", "a%09b", "%FF", "a" * 256])
def test_an_id_that_no_user_can_have_is_refused(api, user):
    assert "user" in api.get(f"/end-users/{user}", 422)["error"]
    assert "user" in api.delete(f"/end-users/{user}", 422)["error"]
