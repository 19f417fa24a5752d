"""The REST clients. The `client` fixture runs each test with `Client` and with `AsyncClient`."""

import asyncio
import gzip
import hashlib
import inspect
import io
import os
from datetime import UTC, datetime
from decimal import Decimal

import httpx2
import msgspec
import pytest

import handrail
from handrail import AsyncClient, Client, Context, Deferred, Event, TextDelta
from handrail.wire import frame
from handrail_server.runs.models import File
from handrail_server.tenants import tenancy
from handrail_server.tenants.keys import api_keys
from tests.runs.family import Family, launch
from tests.support.files import SCAN, picture, returns_file
from tests.support.installation import reset_installation
from tests.support.sdk import working
from tests.support.waiting import until
from tests.support.worker import call


class Awaiting:
    """Wraps an AsyncClient so that a test can call it like a Client."""

    def __init__(self, runner, client):
        self._runner, self._client = runner, client

    def __getattr__(self, name):
        return lambda *values, **named: self._runner.run(getattr(self._client, name)(*values, **named))

    def stream(self, *values, **named):
        items = self._client.stream(*values, **named)
        while item := self._runner.get_loop().run_until_complete(anext(items, None)):
            yield item


class Network(httpx2.HTTPTransport, httpx2.AsyncBaseTransport):
    """Passes requests on to the real node. `mishaps` replace the next replies, and `cut` breaks a stream."""

    def __init__(self):
        super().__init__(verify=False)
        self.mishaps, self.cut = [], False

    def handle_request(self, request):
        response = super().handle_request(request)
        if not self.mishaps:
            return httpx2.Response(response.status_code, headers=response.headers, stream=Body(self, response))
        response.close()
        if isinstance(mishap := self.mishaps.pop(0), Exception):
            raise mishap
        return mishap

    async def handle_async_request(self, request):
        return self.handle_request(request)


class Body(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, network, response):
        self._network, self._response = network, response

    def __iter__(self):
        for chunk in self._response.stream:
            if self._network.cut:
                self._network.cut = False
                raise httpx2.ReadError("cut")
            yield chunk

    async def __aiter__(self):
        for chunk in self:
            yield chunk

    def close(self):
        self._response.close()

    async def aclose(self):
        self.close()


@pytest.fixture
def network():
    with Network() as transport:
        yield transport


@pytest.fixture(params=["sync", "async"])
def client(request, api, network):
    options = {"transport": network, "retry_for": 1}
    if request.param == "sync":
        with Client(api.url, api.key, **options) as client:
            yield client
    else:
        with asyncio.Runner() as runner:
            yield (client := Awaiting(runner, AsyncClient(api.url, api.key, **options)))
            client.aclose()


def test_a_program_sends_waits_and_decides_until_the_run_ends(api, model, worker, client):
    keys = []

    @worker.tool(requires_approval=True)
    def refund(amount: Decimal, context: Context):
        keys.append((amount, context.idempotency_key))
        raise Deferred

    api.agent("support", side_effects="parallel")
    with working(worker):
        run_id = client.send("support", "Refund me", metadata={"user": "ann"})
        model.calls(call("ask_human", question="Why?"))
        assert client.wait(run_id).waiting_for.question == "Why?"
        client.reply(run_id, "It broke")

        model.calls(call("refund", amount=90), call("refund", amount=9), call("ask_human", question="Sure?"))
        large, small, question = sorted(client.list_asks(), key=lambda ask: -(ask.arguments or {}).get("amount", 0))
        client.deny(large.id, "Too much")
        client.answer(question.id, "Yes")
        client.approve(small.id, arguments={"amount": Decimal("8.50")}, on_behalf_of="bo")
        ((amount, key),) = until(lambda: keys)

    client.deliver(key, {"refunded": amount})
    denied, refunded, answered = model.finishes("All done.")
    assert ("Too much" in denied, '{"refunded":"8.50"}' in refunded, answered) == (True, True, "Yes")
    run = client.wait(run_id)
    assert (run.ended, run.output, run.metadata) == (True, "All done.", {"user": "ann"})
    assert [ask.on_behalf_of for ask in client.list_asks(None) if ask.id == small.id] == ["bo"]


def test_calls_are_listed_counted_and_exported(api, model, client, network, tmp_path):
    api.agent("support")
    for user, amount in (("ann", 8.5), ("bob", "8.50"), ("cy", 9)):
        client.send("support", "Refund me", user=user)
        model.calls(call("refund", order={"amount": amount}))
        model.finishes()
    until(lambda: not client.count_calls().index_behind)
    filters = {"agent": "support", "arguments": {"order": {"amount": Decimal("8.5")}}, "outcome": ["not_run", "denied"]}
    bob, ann = client.list_calls(**filters)
    assert (bob.user, ann.arguments) == ("bob", {"order": {"amount": 8.5}})
    assert client.list_calls(until=bob.called_at, user=None) == [ann]
    assert (client.count_calls(**filters).users, client.count_calls(**filters).users_affected) == (2, 0)

    del filters["agent"]
    network.cut = True
    saved = client.export_calls(tmp_path, **filters)
    assert (saved.path, saved.index_behind) == (tmp_path / "calls.csv", False)
    assert [line.split(",")[1] for line in saved.path.read_text().splitlines()] == ["user", "bob", "ann"]
    with pytest.raises(handrail.Invalid, match="verdict"):
        client.export_calls(tmp_path, verdict="maybe")
    with pytest.raises(TypeError, match="'tools' is not a filter"):
        client.list_calls(tools="refund")
    assert list(tmp_path.iterdir()) == [saved.path]


@pytest.mark.parametrize("user", ["..", "/a/../b/?c=%2F#Zoë/"])
def test_an_end_user_is_exported_and_erased_whatever_their_id(api, client, tmp_path, user):
    api.send(api.agent(), "Mine", user=user)
    data = msgspec.json.decode(client.export_end_user(user, tmp_path).read_bytes())["data"]
    assert (data["user"], data["runs"][0]["input"]["user_message"]) == (user, "Mine")
    assert client.erase_end_user(user, dry_run=True).live_runs == 1
    with pytest.raises(handrail.Conflict):
        client.erase_end_user(user)
    assert client.erase_end_user(user, force=True).erased_at
    assert api.get("/runs") == []


def test_a_conversation_key_of_dots_is_not_taken_for_a_path(api, client):
    run_id = client.send(agent := api.agent(), "Hello", conversation_key="..")

    assert client.live_run(agent, "..") == run_id


def test_errors_are_typed_and_carry_the_cause(api, client):
    run_id = client.send(api.agent("support"), "Hello", conversation_key="k")
    with pytest.raises(handrail.NotFound, match="Did you mean 'support'"):
        client.send("suport", "Hello")
    with pytest.raises(handrail.Invalid, match="content: ") as invalid:
        client.send("support", " ")
    with pytest.raises(handrail.Conflict) as busy:
        client.send("support", "Again", conversation_key="k")
    with pytest.raises(TimeoutError, match="still blocked") as late:
        client.wait(run_id, timeout=0.05)
    with pytest.raises(handrail.NotFound):
        list(client.stream(run_id + 10**6))
    assert (list(invalid.value.fields), busy.value.details["run_id"], late.value.run.id) == (
        ["content"],
        run_id,
        run_id,
    )
    assert client.wait(client.cancel(run_id)).state == "cancelled"


def test_an_interrupt_does_not_wait_for_the_model(api, model, client):
    run_id = api.send(api.agent())
    model.request()
    assert api.run(client.cancel(run_id, interrupt=True))["state"] == "cancelled"


def test_a_message_whose_replies_are_lost_is_sent_again_and_begins_one_run(api, client, network):
    network.mishaps = [httpx2.ReadError("reset"), httpx2.Response(503, json={"error": "Busy"})]
    run_id = client.send(api.agent(), "Hello")
    assert (network.mishaps, [run["id"] for run in api.get("/runs")]) == ([], [run_id])


def test_a_client_gives_up_on_a_server_that_stays_away(api, network):
    network.mishaps = [httpx2.Response(502, text="<html>")] * 100
    with pytest.raises(handrail.Unavailable, match="answered 502 Bad Gateway"):
        Client(api.url, api.key, transport=network, retry_for=0.1).list_asks()


def test_a_stream_that_is_cut_loses_and_repeats_neither_events_nor_text(api, model, client, network):
    run_id = client.send(api.agent(), "Hello")
    task, stream = model.request(), client.stream(run_id)
    seen = [next(stream), next(stream)]
    model.socket.send(frame("text_delta", {"task_id": task["task_id"], "offset": 0, "text": "One, "}))
    seen.append(next(stream))

    network.cut = True
    model.socket.send(frame("text_delta", {"task_id": task["task_id"], "offset": 5, "text": "two, "}))
    model.say(task, "One, two, three.", call("list_agents"))
    seen.append(next(stream))
    model.finishes("Four.")
    seen += stream

    texts = [(item.step, item.offset, item.text) for item in seen if isinstance(item, TextDelta)]
    assert (network.cut, texts) == (False, [(1, 0, "One, "), (1, 5, "two, three."), (2, 0, "Four.")])
    assert [item.event_type for item in seen if isinstance(item, Event)] == api.events(run_id)
    assert list(client.stream(run_id, after=seen[-1].sequence)) == []

    network.cut = True
    assert list(client.stream(run_id, after=seen[-1].sequence - 1)) == seen[-1:]


@pytest.mark.parametrize("url", ["127.0.0.1:8000", "http://127.0.0.1:port", "http://[::1", "http://127.0.0.1\n"])
def test_a_malformed_server_url_is_refused_at_once(url):
    with pytest.raises(ValueError, match="is not a server's URL"):
        Client(url, "key")


def test_apply_says_that_it_takes_no_path():
    with Client(key="key") as client, pytest.raises(TypeError, match="as a dict"):
        client.apply("agents.yaml")


def test_both_clients_have_the_same_arguments_and_docstrings():
    def offered(kind):
        methods = {name: method for name, method in vars(kind).items() if name[0] != "_" and "close" not in name}
        return {name: (inspect.signature(method).parameters, method.__doc__) for name, method in methods.items()}

    assert offered(Client) == offered(AsyncClient)


@pytest.mark.parametrize("name", handrail.__all__)
def test_every_public_class_and_method_has_a_docstring(name):
    kind = getattr(handrail, name)
    methods = [value for key, value in vars(kind).items() if key[0] != "_" and inspect.isroutine(value)]
    assert [each for each in (kind, *methods) if not each.__doc__] == []


def test_a_slack_app_is_added_changed_and_deleted(client):
    assert client.slack_manifest()["settings"]["interactivity"]["request_url"].endswith("/clicks")
    secrets = {"bot_token": "xoxb-1", "signing_secret": "f" * 32}
    app = client.create_notification("approvals", "slack_app", channel="#a", enabled=False, **secrets)
    assert [client.update_notification(app.id, channel="#b")] == client.list_notifications() != [app]
    client.delete_notification(app.id)
    assert client.list_notifications() == []


def test_a_busy_conversation_is_steered_or_queued_behind(api, model, client):
    agent = api.agent()
    first = client.send(agent, "Plan a trip", conversation_key="k")
    task = model.request()
    assert client.send(agent, "By train", conversation_key="k", if_busy="steer") == first
    assert client.steer(first, "In May") == first
    queued = client.send(agent, "Book it", conversation_key="k", if_busy="queue")
    with pytest.raises(handrail.WaitTimeout, match="still queued"):
        client.wait(queued, timeout=0)

    model.say(task, "By air?")
    heard = str((task := model.request())["messages"][2:])
    assert ("By train" in heard, "In May" in heard, "Book it" in heard) == (True, True, False)
    model.say(task, "Planned.")
    model.say(model.request(), "Booked.")
    assert (client.wait(first).output, client.wait(queued).output) == ("Planned.", "Booked.")


def test_a_child_is_followed_through_a_question_to_its_parent_until_it_is_idle(api, model, client):
    family = Family(api, model).start({"as_child": {"completion": "finish"}})
    family.does("Lead", launch())
    family.does("Your part", call("ask_parent", question="Which year?"))
    lead, child = client.tree(family.root)
    assert (child.parent_run_id, child.state, child.ended) == (lead.id, "awaiting_parent", False)
    with pytest.raises(handrail.WaitTimeout, match="still awaiting_parent"):
        client.wait(child.id, timeout=0)

    client.reply(child.id, "1999")
    family.does("Your part", says="It was 1999.")
    assert (client.wait(child.id).state, client.get_run(child.id).ended) == ("idle", True)
    client.cancel(lead.id, force=True)
    (launched,) = filter(None, (item.launched_run_id for item in client.stream(lead.id) if isinstance(item, Event)))
    said = [(item.run_id, item.text) for item in client.stream(launched) if isinstance(item, TextDelta)]
    assert said == [(child.id, "It was 1999.")]


def test_a_run_that_hit_its_limit_is_looked_into_retried_forked_and_accounted_for(api, client):
    script = [{"steps": [{"calls": [{"name": "no_such_tool"}]}, {"say": "About {input}"}]}]
    prices = {"input_usd_per_mtok": "3", "output_usd_per_mtok": "15"}
    api.post("/models", name="priced", provider="scripted", script=script, **prices)
    api.agent("support", model="priced", system_prompt="Be brief.")

    limited = client.wait(client.send("support", "otters", limits={"max_requests": 1, "max_cost_usd": Decimal("0.50")}))
    assert limited.error.startswith("usage limit exceeded")
    assert client.summary(limited.id)["verdict"] == "failed"
    sent = client.request(limited.id, 1)
    assert ("Be brief." in sent.system_prompt, sent.messages) == (True, [{"role": "user", "content": "otters"}])

    retried = client.wait(client.retry(limited.id))
    with pytest.raises(handrail.Conflict) as second_retry:
        client.retry(limited.id)
    assert second_retry.value.details == {"run_id": retried.id}
    forked = client.wait(client.fork(limited.id, 1, "seals"))
    assert (retried.output, retried.forked_from_run_id) == ("About otters", limited.id)
    assert (forked.output, forked.forked_from_step) == ("About seals", 1)

    assert limited.cost_usd == Decimal(3 * limited.input_tokens + 15 * limited.output_tokens) / 1_000_000
    (usage,) = client.usage(group_by="model", agent="support", since=limited.inserted_at.date())
    assert (usage.model, usage.day, usage.requests) == ("priced", None, 3)
    assert usage.cost_usd == limited.cost_usd + retried.cost_usd + forked.cost_usd
    assert {(row.agent, row.model) for row in client.usage()} == {("support", "priced")}
    assert client.retry(limited.id, again=True) > forked.id


def test_an_edited_export_does_not_undo_a_newer_change(api, client):
    document, etag = client.export_with_etag()
    api.put("/policy", rules=[{"tool": "wait", "verdict": "deny"}])

    with pytest.raises(handrail.Conflict):
        client.apply(document | {"agents": [{"name": "new"}]}, if_match=etag)

    document, etag = client.export_with_etag()
    client.apply(document | {"agents": [{"name": "new"}]}, if_match=etag)
    assert (len(api.get("/policy")["rules"]), len(api.get("/agents"))) == (1, 1)


def test_an_old_copy_of_the_installations_policy_is_refused_and_a_saves_warnings_are_logged(node, caplog, request):
    request.addfinalizer(reset_installation)
    with Client(node.url, api_keys.create_installation_key(tenancy.COMMAND_LINE_OWNER, None, "owner")[1]) as owner:
        old = owner.get_installation_policy()
        saved = owner.update_installation_policy(**old | {"rules": [{"tool": "no-such-tool", "verdict": "deny"}]})

        with pytest.raises(handrail.Conflict):
            owner.update_installation_policy(**old)

        assert owner.get_installation_policy() == saved
    assert "no-such-tool" in caplog.text


def test_a_message_takes_files_from_any_source_and_its_run_lists_what_came_back(api, model, connect, client, tmp_path):
    (path := tmp_path / "Rechnung №1.png").write_bytes(picture())
    (tmp_path / "rows.gz").write_bytes(gzip.compress(b"a,b\n" * 1000))
    scanner, _ = connect(tools=[SCAN]), api.agent("support")
    with gzip.open(tmp_path / "rows.gz") as packed, io.BytesIO(b"skipped, kept") as begun:
        begun.seek(9)
        rows, rest = client.upload(packed, name="rows.csv"), client.upload(begun, name="rest.txt")
        assert not packed.closed
    note = client.upload(b"Hello", name="note.txt")
    assert (rows.media_type, rows.size, client.read_file(rest.id)) == ("text/csv", 4000, b"kept")
    assert client.get_file(note.id) == note

    run_id = client.send("support", "", files=[path, rows, rest.id], idempotency_key="once")
    assert client.send("support", "", files=[path, rows, rest.id], idempotency_key="once") == run_id
    model.calls(call("scan"))
    client.steer(run_id, "And this", files=[note, handrail.File(b"More", name="more.txt")])
    returns_file(api, scanner, scanner.tool_task(), "report.csv", b"total\n7\n")

    listed = {file.name: file for file in client.list_files(run_id)}
    assert listed.keys() == {path.name, "rows.csv", "rest.txt", "note.txt", "more.txt", "report.csv"}
    assert (listed["report.csv"].source, listed[path.name].source) == ("tool", "attached")
    assert client.download(listed["report.csv"], tmp_path).read_bytes() == b"total\n7\n"


def test_a_lost_reply_stores_an_upload_once_and_a_cut_download_begins_again(client, network, tmp_path):
    content = os.urandom(600_000)
    network.mishaps = [httpx2.ReadError("lost")]
    file = client.upload(io.BytesIO(content), name="noise.bin")
    assert File.objects.filter(sha256=hashlib.sha256(content).hexdigest()).count() == 1

    network.cut, network.mishaps = True, [httpx2.Response(200, content=b"Half of it")]
    assert client.download(file, tmp_path / "saved").read_bytes() == content

    client.delete_file(file)
    with pytest.raises(handrail.NotFound):
        client.download(file, tmp_path / "saved")
    assert [(each.name, each.stat().st_size) for each in tmp_path.iterdir()] == [("saved", len(content))]


def test_a_download_into_a_folder_replaces_nothing_and_makes_no_hidden_file(client, tmp_path):
    file = client.upload(b"echo hi", name=".bashrc")
    climbing = msgspec.structs.replace(file, name=f"../{'ü' * 200}.sh")
    saved = [client.download(each, tmp_path) for each in (file.id, file, climbing)]
    assert [path.name for path in saved] == ["bashrc", "bashrc-2", f"_{'ü' * 89}.sh"]
    assert set(tmp_path.iterdir()) == set(saved)


def test_a_file_that_cannot_be_sent_is_refused_with_its_name_and_the_cause(api, client, tmp_path):
    agent = api.agent()
    (path := tmp_path / "empty.txt").touch()
    with pytest.raises(handrail.Invalid, match=r"'empty\.txt' is empty"):
        client.send(agent, "Read it", files=[path])
    with pytest.raises(ValueError, match="not the id of a file"):
        client.send(agent, "Read it", files=[str(path)])
    with pytest.raises(TypeError, match="takes a list"):
        client.send(agent, "Read it", files=path)
    with pytest.raises(ValueError, match="no file name"):
        client.upload(b"Hello")
    with path.open() as text, pytest.raises(TypeError, match="binary mode"):
        client.upload(text)
    os.truncate(path, 33 * 2**20)
    with pytest.raises(handrail.Invalid, match=r"empty\.txt.*32 MiB"):
        client.upload(path)
    assert api.get("/runs") == []


def test_a_tool_is_told_who_is_involved_and_lists_filter_by_user(api, model, worker, client):
    @worker.tool(requires_approval=True)
    def refund(context: Context) -> list:
        """Refunds."""
        return [context.user, context.started_by, context.approved_by]

    api.agent("support")
    with working(worker):
        run_id = client.send("support", "Refund me", user="ann", conversation_key="a")
        model.calls(call("ask_human", question="May I?", audience="staff"))
        assert client.wait(run_id).waiting_for.audience == "staff"
        assert client.list_asks(user="bo") == client.list_asks(audience="user") == []
        (ask,) = client.list_asks(user="ann", audience="staff")
        client.answer(ask.id, "Yes")
        model.calls(call("refund"))
        client.approve(client.wait(run_id).waiting_for.ask_id)
        assert model.finishes() == ['["ann","key:admin",["key:admin"]]']

    later = [client.send("support", "Hi", user="bo") for _ in range(2)]
    assert [(run.id, run.started_by) for run in client.list_runs(user="ann", agent="support")] == [
        (run_id, "key:admin")
    ]
    assert [run.id for run in client.list_runs(user="bo", limit=1)] == later[1:]
    assert len(client.list_runs(limit=None)) == 3
    assert [(each.key, each.user) for each in client.list_conversations("support", user="ann")] == [("a", "ann")]


def test_a_draft_is_estimated_tried_and_read_case_by_case(api, model, client):
    run_id = client.send(api.agent("support"), "Hello", metadata={"plan": "pro"})
    model.finishes()
    runs = {"since": datetime(2020, 1, 1, tzinfo=UTC), "metadata": {"plan": "pro"}}
    assert client.estimate_eval("support", runs, control=True).model_calls == 2

    started = client.start_eval("support", [run_id], changes={"system_prompt": "Wait first."})
    with pytest.raises(handrail.WaitTimeout, match="0 of 1 cases"):
        client.wait_for_eval(started.id, 0)
    model.calls(call("wait", seconds=1))

    assert client.wait_for_eval(started.id).totals.changed == 1
    assert [case.run_id for case in client.list_eval_cases(started.id, outcome="changed")] == [run_id]
    assert client.get_eval_case(started.id, run_id).steps[0]["draft"]["calls"][0]["name"] == "wait"
    assert client.list_evals("support") == [client.cancel_eval(started.id)] == [client.get_eval(started.id)]
    client.delete_eval(started.id)
    assert client.list_evals() == []
