"""The SDK works without the server's packages.

scripts/check-install runs this with a Python that has only handrail-sdk. Otherwise the checkout's Python is used.
"""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

from tests.support.worker import call

PYTHON = os.environ.get("HANDRAIL_TEST_SDK_PYTHON") or sys.executable

PROGRAM = """
import sys, threading
import handrail

def loaded():
    return {name.partition(".")[0] for name in sys.modules}

assert not loaded() & {"pydantic", "httpx2", "websockets"}, "import handrail must stay quick"
from agents import greet

worker = handrail.Worker()
worker.tool(greet)
threading.Thread(target=worker.run).start()
try:
    while not worker.connected:
        threading.Event().wait(0.01)
    with handrail.Client() as client:
        print(client.wait(client.send("helper", "Hello"), timeout=30).output)
finally:
    worker.drain()
assert not loaded() & {"django", "pydantic_ai", "handrail_server"}
"""


def test_the_sdk_works_beside_a_users_own_agents_package_and_loads_nothing_of_the_server(api, model, tmp_path):
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents/__init__.py").write_text("def greet(name: str): return f'Hello, {name}'")
    api.agent("helper")
    env = {**os.environ, "HANDRAIL_URL": api.url, "HANDRAIL_KEY": api.key}
    with subprocess.Popen([PYTHON, "-c", PROGRAM], cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True) as program:
        try:
            model.calls(call("greet", name="Ann"))
            assert model.finishes("Greeted.") == ["Hello, Ann"]
            assert (program.communicate(timeout=30)[0], program.returncode) == ("Greeted.\n", 0)
        finally:
            program.kill()


def test_the_sdk_alone_has_the_servers_version_and_no_other_dependencies():
    root = Path(__file__).parents[2]
    server, sdk = (tomllib.loads((root / folder / "pyproject.toml").read_text())["project"] for folder in (".", "sdk"))
    assert sdk["version"] == server["version"]
    assert set(sdk["dependencies"]) <= set(server["dependencies"])
