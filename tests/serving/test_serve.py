"""`handrail serve` as a process: the demo, the first start, health checks, and the errors that stop it."""

import os
import signal
import socket
import sqlite3
import subprocess
import sys
from collections import Counter
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx2
import pytest
from cryptography.fernet import Fernet

from tests.serving.test_crashes import hosted_pid
from tests.support import databases
from tests.support.waiting import until

MANAGE = Path(__file__).parents[2] / "manage.py"
DEMO_STATES = {"completed": 16, "failed": 2, "waiting": 4, "deferred": 1}


def refusal(server, *arguments):
    """The one line that `handrail serve` fails with."""
    done = server.run("serve", *arguments)
    (line,) = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (1, "")
    return line


def recent_runs(api):
    an_hour_ago = datetime.now(UTC) - timedelta(hours=1)
    return [run for run in api.get("/runs", limit=1000) if datetime.fromisoformat(run["inserted_at"]) > an_hour_ago]


def assert_the_demo_shows_everything(api):
    runs = api.get("/runs")
    summaries = [api.get(f"/runs/{run['id']}/summary") for run in runs]
    assert max(summary["depth"] for summary in summaries) == 3
    assert {"loop", "retry_storm"} <= {signal["kind"] for summary in summaries for signal in summary["signals"]}
    assert {"fork", "retry"} <= {run["trigger_type"] for run in runs if run["state"] == "completed"}
    assert {"compacted", "subagent_launch_denied"} <= {kind for run in runs for kind in api.events(run["id"])}
    assert Counter(ask["status"] for ask in api.get("/asks")) == {"open": 4, "approved": 2, "denied": 1}
    assert [float(row["cost_usd"]) > 0 for row in api.get("/usage", group_by="model")] == [True] * 3


def test_the_demo_waits_on_a_question_a_refund_and_a_limit_finishes_on_their_answers_and_is_made_once(server):
    server.start("--demo").printed(r"Sign in to the demo: (\S+/welcome/\S+)")
    api = server.api("demo", create=False)
    approval, _, limit, question = sorted(api.open_asks(4), key=lambda ask: (ask["kind"], ask["id"]))
    until(lambda: Counter(run["state"] for run in recent_runs(api)) == DEMO_STATES)
    assert_the_demo_shows_everything(api)
    made = ("/agents", "/models", "/members", "/keys", "/runs", "/asks", "/skills")
    before = [api.get(path) for path in made]
    server.process.send_signal(signal.SIGINT)
    assert server.process.wait(30) == 0

    server.start("--demo").printed(r"Sign in to the demo: (\S+)")
    assert [api.get(path) for path in made] == before
    api.post(f"/asks/{question['id']}/answer", answer=question["choices"][1])
    api.post(f"/asks/{approval['id']}/approve")
    assert question["choices"][1] in api.reaches(question["root_run_id"], "completed")["output"]
    assert api.reaches(approval["run_id"], "completed")["output"] == "Refunded €160.00 of order A-1002."
    api.post(f"/asks/{limit['id']}/approve")
    assert "wholesaler" in api.reaches(limit["run_id"], "completed")["output"]
    with closing(sqlite3.connect(server.folder / "data/demo-shop.sqlite3")) as shop:
        refunds = shop.execute("SELECT order_id, cents FROM refunds ORDER BY order_id").fetchall()
    assert refunds == [("A-1001", 600), ("A-1002", 16_000), ("A-1004", 3800), ("A-1008", 4000)]
    assert server.log == ""


def test_the_demo_has_two_weeks_of_real_runs(server):
    server.start("--demo").printed(r"Sign in to the demo: (\S+)")
    api, today = server.api("demo", create=False), datetime.now(UTC).date()
    first_recent = recent_runs(api)[-1]["id"]
    past = [run for run in api.get("/runs", limit=1000) if run["id"] < first_recent]
    assert {run["state"] for run in past} == {"completed"}
    days = {str(today - timedelta(days=ago)) for ago in range(1, 15)}
    assert {run["ended_at"][:10] for run in past} >= days
    assert {row["day"] for row in api.get("/usage", since=min(days), until=str(today), group_by="day")} >= days
    server.command("verify")


def test_the_demo_moves_no_clock_beside_another_tenant(server):
    server.start().api("acme")
    server.kill()
    server.start("--demo").printed(r"Sign in to the demo: (\S+)")
    api = server.api("demo", create=False)
    assert api.get("/runs", limit=1000)[-1]["id"] == recent_runs(api)[-1]["id"]


def test_without_demo_there_is_no_sample_data_and_a_link_creates_the_first_admin(server):
    server.migrates = True
    server.start().printed(r"Create the first admin: (\S+/welcome/\S+)")
    assert server.command("tenant", "list", "--json") == "[]"
    if not databases.POSTGRES:
        assert "Another `handrail serve` is using" in refusal(server, "--port", "0")

    server.api("demo").post("/credentials", name="key", secret="sk-secret")
    server.kill()
    done = server.run("serve", "--port", "0", "--demo")
    assert (done.returncode, "not as --demo made it" in done.stderr, "welcome" in done.stdout) == (1, True, False)
    server.env["HANDRAIL_VAULT_KEYS"] = Fernet.generate_key().decode()
    assert "HANDRAIL_VAULT_KEYS" in refusal(server, "--port", "0")


def test_a_taken_port_is_one_clear_line(server):
    databases.copy_template(server.env)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert f"localhost:{port}: Address already in use" in refusal(server, "--host", "localhost", "--port", port)


def test_a_node_is_alive_but_not_ready_without_its_database_or_its_hosted_worker(server):
    def health():
        alive, ready = (
            httpx2.get(f"{server.url}/{path}", trust_env=False, timeout=30) for path in ("healthz", "readyz")
        )
        return alive.status_code, ready.status_code, ready.json().get("error")

    def rename(old, new):
        code = f"from django.db import connection; connection.cursor().execute('ALTER TABLE {old} RENAME TO {new}')"
        env = server.env | {"DJANGO_SETTINGS_MODULE": "handrail_server.dashboard.settings"}
        subprocess.run([sys.executable, MANAGE, "shell", "-c", code], env=env, check=True, capture_output=True)

    server.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(server.folder), server.env.get("PYTHONPATH")]))
    server.start()
    rename("tenants_tenant", "away")
    assert health() == (200, 503, "The database is out of reach.")
    rename("away", "tenants_tenant")
    assert health() == (200, 200, None)

    (server.folder / "msgspec.py").write_text("raise SystemExit(1)")  # This keeps the hosted worker from restarting.
    os.kill(hosted_pid(server), signal.SIGKILL)
    until(lambda: health() == (200, 503, "The hosted worker is not connected."))


@pytest.mark.parametrize("setting", ["HANDRAIL_REDIS_URL", "HANDRAIL_ALLOW_PRIVATE_URLS", "HANDRAIL_MAX_JSON_DEPTH"])
def test_a_bad_setting_is_named(server, setting):
    server.env[setting] = "10.0.0.0/8"
    assert setting in refusal(server, "--port", "0")


def test_with_a_public_url_private_addresses_must_be_allowed(server):
    server.env["HANDRAIL_PUBLIC_URL"] = "http://127.0.0.1:1"
    with socket.create_server(("127.0.0.1", 0)) as free:
        server.port = free.getsockname()[1]
    api = server.start().api()
    model = api.post("/models", name="m", provider="openai-compatible", model_id="m", base_url=f"{server.url}/v1")
    assert "HANDRAIL_ALLOW_PRIVATE_URLS" in api.post(f"/models/{model['id']}/test")["error"]


def test_verify_does_not_pass_on_a_folder_without_a_database(server):
    server.env.pop("HANDRAIL_DATABASE_URL", None)
    done = server.run("verify")
    assert (done.returncode, "There is no database" in done.stderr) == (1, True)
