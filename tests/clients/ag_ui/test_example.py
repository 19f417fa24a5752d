"""The real `@ag-ui/client` in Chromium: the example page with its own server, and the guide's script."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect
from ruamel.yaml import YAML

from tests.browser.conftest import browser, browser_process  # noqa: F401
from tests.clients.environments import ENV
from tests.support.needs import need
from tests.support.worker import call, tool

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
EXAMPLE = ROOT / "examples/chat_page"
GUIDE = (ROOT / "docs/guides/build-a-chat-page.md").read_text()
SAID = "#messages :is(.user, .assistant)"


def block(language):
    return re.search(rf"```{language}\n(.*?)```", GUIDE, re.DOTALL)[1]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A copy of the example, built by its own script with the pinned packages."""
    need((HERE / "node_modules").exists(), "The client ag_ui is not installed. Run `make clients`.")
    folder = tmp_path_factory.mktemp("example")
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("node_modules"), dirs_exist_ok=True)
    (folder / "node_modules").symlink_to(HERE / "node_modules")
    (folder / "guide.js").write_text(block("js"))
    script = json.loads((folder / "package.json").read_text())["scripts"]["build"]
    env = ENV | {"PATH": f"{folder}/node_modules/.bin:{ENV['PATH']}"}
    for command in (script, script.replace("chat.js", "guide.js").replace("bundle.js", "guide.js")):
        subprocess.run(command.split(), cwd=folder, env=env, check=True, capture_output=True, timeout=60)
    return folder


@pytest.fixture
def site(api, built, browser):  # noqa: F811
    api.post("/apply", **YAML(typ="safe").load(EXAMPLE / "agents.yaml"))
    env = os.environ | {"HANDRAIL_URL": api.url, "HANDRAIL_KEY": api.key}
    command = [sys.executable, built / "server.py", "0"]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as process:
        try:
            browser.expects_error(f"a request left for {api.url}/ag-ui/")
            yield process.stdout.readline().split()[1]
        finally:
            process.kill()


def test_the_example_chats_confirms_runs_a_tool_waits_for_staff_and_reloads(api, site, browser):  # noqa: F811
    browser.expects_error("Agent execution failed: TypeError")  # A reload cuts the stream that waits for staff.
    page = browser.page(site)
    page.on("console", lambda message: warnings.append(message.text) if message.type == "warning" else None)
    warnings, last = [], page.locator(SAID).last
    page.goto("/")

    def click(name):
        page.get_by_role("button", name=name).click()

    page.get_by_label("Message", exact=True).fill("Hello <b>there</b>")
    click("Send")
    expect(page.locator(SAID)).to_have_text(["Hello <b>there</b>", re.compile("I follow a script.*delivery.$")])

    click("My lamp is broken")
    expect(page.locator(".card")).to_contain_text("A-1001")
    page.reload()
    click("Confirm")
    expect(last).to_have_text("€49 for order A-1001 is on its way back to you.")

    click("Where is my tray?")
    expect(last).to_contain_text("Order A-1003 is open on your page.")
    expect(page.locator("details[open]")).to_contain_text("Cable tray")

    click("Move my delivery")
    click("Friday")
    expect(last).to_have_text("Friday it is.")

    click("Refund my desk")
    expect(page.locator("#waiting")).to_be_visible()
    expect(page.locator(".card")).to_have_count(0)
    page.reload()
    expect(page.locator("#waiting")).to_be_visible()
    api.post(f"/asks/{api.open_asks()[0]['id']}/approve")
    expect(last).to_have_text("€640 for order A-1002 is on its way back to you.")
    expect(page.locator("#waiting")).to_be_hidden()

    before = page.locator(SAID).all_text_contents()
    page.reload()
    expect(page.locator(SAID)).to_have_text(before)
    assert (len(before), warnings) == (14, [])


def test_the_example_recovers_from_a_cut_stream_a_retry_and_a_refusal_and_stops(api, model, site, browser):  # noqa: F811
    (agent,) = api.get("/agents")
    api.put(f"/agents/{agent['id']}", model="by-hand", retry={"initial_delay": 0})
    page = browser.page(site)
    page.goto("/")
    expect(page.locator("#stop")).to_be_hidden()

    def cut(route):
        started = {"type": "RUN_STARTED", "threadId": "t", "runId": "r"}
        route.fulfill(body=f"data: {json.dumps(started)}\n\n", headers={"Access-Control-Allow-Origin": site})

    def sends(text):
        page.get_by_label("Message", exact=True).fill(text)
        page.keyboard.press("Enter")

    def writes(task, text):
        delta = {"task_id": task["task_id"], "offset": 0, "text": text}
        model.socket.send(json.dumps([None, None, "worker:lobby", "text_delta", delta]))

    page.route("**/ag-ui/*", cut, times=1)
    sends("Hi")
    expect(page.locator("#error")).to_have_text("Reconnecting…")
    writes(task := model.request(), "Wrong")
    expect(page.locator(SAID)).to_have_text(["Hi", "Wrong"])
    model.fail(task, "Overloaded", error_type="http", http_status=503)
    writes(task := model.request(), "Right")
    expect(page.locator(SAID)).to_have_text(["Hi", "Right"])

    sends("And?")
    expect(page.locator(SAID)).to_have_text(["Hi", "And?", "Right"])
    page.get_by_role("button", name="Stop").click()
    expect(page.locator("#stop")).to_be_hidden()
    api.reaches(task["run_id"], "cancelled")

    browser.expects_error("status of 404|Agent execution failed")
    api.delete(f"/agents/{agent['id']}")
    sends("Still there?")
    expect(page.locator("#error")).to_have_text("This token has no such agent.")
    expect(page.get_by_label("Message", exact=True)).to_have_value("Still there?")


def test_the_guides_script_confirms_and_runs_a_tool(api, model, connect, site, browser):  # noqa: F811
    shop = connect(tools=[tool("refund", side_effect=True)])
    api.post("/apply", agents=[YAML(typ="safe").load(block("yaml"))["agents"][0] | {"model": "by-hand"}])
    given = {"url": api.url, "token": api.post("/tokens", user="bob", agents=["shop"])["token"], "text": "Hi"}
    page = browser.page(site)
    page.goto("/")
    page.evaluate(
        """async given => {
            const { chat } = await import("/guide.js");
            const show = messages => { window.shown = messages.map(message => message.content) };
            window.ended = chat({ ...given, show, confirm: () => true, openCart: () => "Opened" });
        }""",
        given,
    )
    model.calls(call("refund"), call("open_cart"))
    shop.returns(shop.tool_task(), "Paid")
    assert model.finishes() == ["Paid", "Opened"]
    assert page.evaluate("window.ended.then(() => window.shown)") == ["Hi", None, "Opened", "Done."]
