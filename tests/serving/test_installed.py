"""The `handrail` command serves the demo, with its static files.

scripts/check-install runs this with the command of a fresh install. Otherwise the checkout's command is used.
"""

import os
import re
import sys
from pathlib import Path

import httpx2

from tests.support.server import Server
from tests.support.waiting import until

COMMAND = os.environ.get("HANDRAIL_TEST_INSTALLED") or str(Path(sys.executable).with_name("handrail"))


def test_the_command_serves_the_demo_with_its_styles(tmp_path):
    for name in ("agents", "workers"):  # A user's own packages, in the folder from which they serve.
        (tmp_path / f"{name}.py").write_text("raise ImportError('not Handrail')")
    with Server(tmp_path, [COMMAND]) as server, httpx2.Client(trust_env=False, follow_redirects=True) as browser:
        server.migrates = True
        link = server.start("--demo").printed(r"Sign in to the demo: (\S+)")
        token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', browser.get(link).text)[1]
        inbox = browser.post(link, data={"csrfmiddlewaretoken": token}).url.join("inbox")
        page = until(lambda: text if "The garden studio is free" in (text := browser.get(inbox).text) else None)

        assets = {path: browser.get(server.url + path) for path in re.findall(r'(?:href|src)="(/static/[^"]+)"', page)}
        assert {reply.status_code for reply in assets.values()} == {200}
        assert {"text/css", "text/javascript"} <= {r.headers["Content-Type"].split(";")[0] for r in assets.values()}
