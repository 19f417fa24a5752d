"""The real `mcp` client against a real server, in the current revision of the protocol and in an older one."""

import json
import subprocess
from pathlib import Path

from tests.clients import environments
from tests.mcp.server import running_remote
from tests.mcp_endpoint.client import STATUS, Result
from tests.mcp_endpoint.conftest import RULES


def test_one_call_is_allowed_one_denied_and_one_edited_and_approved_across_a_restart(server):
    def session(mode, *calls):
        command = [*environments.python("mcp_client"), Path(__file__).with_name("call.py"), f"{server.url}/mcp", key]
        done = subprocess.run(
            [*command, mode, json.dumps(calls)], env=environments.ENV, capture_output=True, text=True, timeout=90
        )
        assert done.returncode == 0, done.stderr
        printed = json.loads(done.stdout)
        assert printed["tools"] == ["pay", STATUS]
        return printed["revision"], *map(Result, printed["results"])

    def ended(mode, result):
        """On a busy machine, any call can be pending at first."""
        while result.status == "pending":
            _, result = session(mode, (STATUS, {"call_id": result.call_id}))
        return result

    with running_remote() as bank:
        bank.offer("pay", lambda arguments: f"Paid {arguments['amount']}")
        bank.offer("drop")
        server.env["HANDRAIL_ALLOW_PRIVATE_URLS"] = "127.0.0.1"
        api = server.start().api()
        api.post("/mcp-servers", name="bank", url=bank.url)
        api.post("/agents", name="clerk", policy={"rules": RULES})
        key = api.post("/keys", role="client", agent="clerk")["key"]
        # The first request loads the endpoint. On a busy machine, the client would give up on discovery meanwhile.
        ping = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
        api.http.post(
            f"{server.url}/mcp", json=ping, headers={"Authorization": f"Bearer {key}"}, timeout=90
        ).raise_for_status()

        revision, allowed, denied, pending = session(
            "auto", ("pay", {"amount": 5}), ("drop", {}), large := ("pay", {"amount": 500})
        )
        assert revision == "2026-07-28"
        assert ended("auto", allowed).text == "Paid 5"
        assert (ended("auto", denied).status, pending.status) == ("denied", "pending")

        server.kill()
        server.start()
        revision, joined = session("legacy", large)
        assert (revision, joined.status, joined.call_id) == ("2025-11-25", "pending", pending.call_id)
        (ask,) = api.open_asks()
        api.post(f"/asks/{ask['id']}/approve", arguments={"amount": 200})
        result = ended("legacy", joined)

        assert result.text == "Paid 200\n\n[A person changed the arguments before this call ran: amount is now 200.]"
        assert len(bank.calls) == 2
