"""The real norns-sdk, unmodified. `make test-norns` installs it in an environment of its own, and runs this."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.support.provider import Call, HttpError, MockProvider, Reply
from tests.support.waiting import until

HERE = Path(__file__).parent
PYTHON = HERE / ".venv/bin/python"

pytestmark = pytest.mark.norns


def respond(request):
    results = [message for message in request.body["messages"] if message["role"] == "tool"]
    if not results:
        return Reply(calls=[Call("ask_human", {"question": "Which order?"})])
    if len(results) < 3:
        return Reply(calls=[Call("look_up", {"order": results[0]["content"], "fields": []})])
    return results[1]["content"]


def test_it_registers_an_agent_serves_tools_and_a_model_and_holds_a_conversation(api, api_as, admin, tmp_path):
    failures = [HttpError(429, "Slow down")] * 3  # One more than LiteLLM's client absorbs by itself.
    with MockProvider(lambda request: failures.pop() if failures else respond(request)) as provider:
        env = {
            "PATH": os.environ["PATH"],
            "OPENAI_BASE_URL": provider.url,
            "OPENAI_API_KEY": "test",
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",
            "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
            "NORNS_STATE_DIR": str(tmp_path),
        }

        def script(name, role):
            command = [PYTHON, "-P", HERE / name, api.url]
            return subprocess.Popen(
                command, env=env | {"NORNS_API_KEY": api_as(admin, role).key}, stdout=subprocess.PIPE
            )

        api_as(admin, "worker").agent("support")  # As if it had run before, so that it updates its agent.
        with script("norns_worker.py", "worker") as worker:
            try:
                until(lambda: api.get("/audit", action="tool.declare") or worker.poll() is not None, 120)
                with script("norns_client.py", "operator") as client:
                    seen = json.loads(client.communicate(timeout=150)[0])
                worker.terminate()
                assert worker.wait(30) == 0
            finally:
                worker.kill()

    assert (seen["question"], seen["output"]) == ("Which order?", "Order A-17: " + "shipped " * 50)
    assert {"retry", "waiting_for_user", "tool_call", "run_completed"} <= set(seen["events"])
    assert (len(seen["runs"]), seen["messages"], seen["left"], provider.faults) == (1, 8, [], [])
    (offered,) = (
        tool["function"] for tool in provider.requests[-1].body["tools"] if tool["function"]["name"] == "look_up"
    )
    assert "items" in offered["parameters"]["properties"]["fields"]
