"""A page that is open on one node shows what happens on another."""

import shutil

import pytest
from playwright.sync_api import expect

from handrail.wire import frame
from tests.chaos import processes
from tests.support import databases
from tests.support.browser import live
from tests.support.needs import need
from tests.support.server import Server
from tests.support.waiting import until
from tests.support.worker import HandWorker, call

pytestmark = pytest.mark.skipif(not databases.POSTGRES, reason="SQLite takes one node")

EMAIL, PASSWORD = "watcher@example.com", "a long and unusual password"


@pytest.fixture
def redis(tmp_path):
    need(shutil.which("redis-server"), "Install redis-server to test several nodes.")
    process = processes.redis(tmp_path, port := processes.free_port()).start()
    process.url = f"redis://127.0.0.1:{port}/0"
    yield process
    process.kill()


def test_a_page_follows_a_run_on_another_node_also_through_an_outage_of_redis(server, redis, browser, tmp_path):
    server.env["HANDRAIL_REDIS_URL"] = redis.url
    api = server.start().api()
    server.command("user", "create", EMAIL, "--tenant=acme", "--role=admin", "--password-stdin", stdin=PASSWORD)
    with (
        Server(tmp_path / "second", beside=server) as other,
        HandWorker(api.url, api.key, capabilities=["llm"]) as model,
    ):
        run_id = api.send(api.agent())
        page = browser.page(other.start().url)
        page.goto(f"/t/acme/runs/{run_id}")
        page.locator("[name=email]").fill(EMAIL)
        page.locator("[name=password]").fill(PASSWORD)
        page.keyboard.press("Enter")
        sockets = []
        live(page).on("websocket", sockets.append)

        def shows_text_as_it_is_written(task, text):
            """Text is never stored, so no poll can have found it."""
            delta = frame("text_delta", {"task_id": task["task_id"], "offset": 0, "text": text})
            until(lambda: model.socket.send(delta) or text in page.locator("#run-stream").inner_text(), 30)

        shows_text_as_it_is_written(task := model.request(), "Thinking it over")

        redis.kill()
        model.say(task, "", call("ask_human", question="Which colour?"))
        page.get_by_label("Your reply").fill("Teal")
        page.get_by_role("button", name="Send reply").click()
        task = model.request()

        redis.start()
        shows_text_as_it_is_written(task, "Teal it")
        model.say(task, "Teal it is, then.")
        expect(page.get_by_text("Teal it is, then.").first).to_be_visible()
        assert len(sockets) <= 1, "Only sending the form may have opened a new socket."
        assert "Traceback" not in server.log + other.log
