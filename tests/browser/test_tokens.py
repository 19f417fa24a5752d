"""A page on another origin chats with a token, using the guide's own script."""

import json
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import Error, expect

GUIDE = Path(__file__).parents[2] / "docs/guides/chat-from-a-browser.md"
CHAT = """given => chat({
    ...given, text: "Read this", file: new File(["Order 7"], "order.txt"), show: text => document.body.append(text)
})"""


@pytest.fixture
def site(tmp_path):
    script = re.search(r"```js\n(.*?)```", GUIDE.read_text(), re.DOTALL)[1]
    (tmp_path / "index.html").write_text(f'<link rel="icon" href="data:,"><script>{script}</script><body>')
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_page_uploads_sends_and_streams_once_its_origin_is_listed(api, model, site, browser):
    agent = api.agent()
    given = {"url": api.url, "agentId": agent, "token": api.post("/tokens", user="ann", agents=[agent])["token"]}
    browser.expects_error(f"a request left for {api.url}/|CORS|net::ERR_FAILED|status of 401")
    page = browser.page(site)
    page.goto("/")
    with pytest.raises(Error, match=r"Failed to fetch|NetworkError"):
        page.evaluate(CHAT, given)

    api.put("/cors", origins=[site])
    with pytest.raises(Error, match="401"):
        page.evaluate(CHAT, given | {"token": "hrt_expired"})
    with page.expect_response("**/stream"):
        page.evaluate(f"given => {{ window.ended = ({CHAT})(given) }}", given)
    task = model.request()
    delta = {"task_id": task["task_id"], "offset": 0, "text": "Order"}
    model.socket.send(json.dumps([None, None, "worker:lobby", "text_delta", delta]))
    expect(page.locator("body")).to_have_text("Order")
    model.say(task, "Order 7 it is.")

    assert page.evaluate("window.ended")["output"] == "Order 7 it is."
    assert [file["name"] for file in api.get(f"/runs/{task['run_id']}/files")] == ["order.txt"]
