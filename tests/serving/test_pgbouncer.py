"""A node works through a real PgBouncer in session mode, and refuses the other modes."""

import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from tests.support import databases
from tests.support.needs import need
from tests.support.waiting import until
from tests.support.worker import HandWorker

pytestmark = pytest.mark.skipif(not databases.POSTGRES, reason="PgBouncer needs PostgreSQL")

SHOW_SETTINGS = """
from handrail_server.dashboard.cli.startup import start
start()
from handrail_server.runs import bulk
from handrail_server.runs.background import BackgroundThread
def show():
    print(*bulk.query("SELECT current_setting('lock_timeout'), current_setting('tcp_user_timeout')")[0])
    chore._stopped.set()
chore = BackgroundThread("chore", show, {"lock_timeout": "50ms"})
chore.start()
chore._thread.join()
show()
"""


@contextmanager
def through_pgbouncer(server, settings):
    program = need(shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin"), "Install pgbouncer.")
    url = urlsplit(server.env["HANDRAIL_DATABASE_URL"])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    password = f"password={url.password}" if url.password else ""
    config, log = server.folder / "pgbouncer.ini", server.folder / "pgbouncer.log"
    config.write_text(
        f"[databases]\n* = host={url.hostname} port={url.port or 5432} user={url.username} {password}\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n{settings}\n"
    )
    not_root = ["--user", "nobody"] if os.getuid() == 0 else []
    with log.open("w") as output, subprocess.Popen([program, *not_root, config], stderr=output) as process:
        try:
            until(lambda: "process up" in log.read_text() or process.poll())
            server.env["HANDRAIL_DATABASE_URL"] = f"postgresql://{url.username}@127.0.0.1:{port}{url.path}"
            yield
        finally:
            process.kill()


def shown_settings(server):
    command = [sys.executable, "-c", SHOW_SETTINGS]
    return subprocess.run(command, env=server.env, text=True, capture_output=True, check=True).stdout.splitlines()


def test_a_node_works_through_session_mode_and_keeps_its_timeouts(server, tmp_path):
    server.migrates = True
    with through_pgbouncer(server, "pool_mode = session"):
        api = server.start().api()
        with HandWorker(server.url, api.key, capabilities=["llm"]) as model:
            run_id = api.send(api.agent())
            model.finishes()
            api.reaches(run_id, "completed")
        assert shown_settings(server) == ["50ms 10000", "5s 10000"]
        server.command("backup", str(tmp_path / "backup.db"))
        assert "Traceback" not in server.log


@pytest.mark.parametrize("mode", ["transaction", "statement", "transaction\nserver_round_robin = 1\nmin_pool_size = 2"])
def test_any_other_mode_is_refused_with_what_to_do(server, mode):
    with through_pgbouncer(server, f"pool_mode = {mode}"):
        refused = server.run("serve", "--port", "0")
    assert (refused.returncode, "add pool_mode=session" in refused.stderr) == (1, True)


def test_a_timeout_in_the_urls_options_beats_the_default(server):
    databases.copy_template(server.env)
    server.env["HANDRAIL_DATABASE_URL"] += "?options=-c%20lock_timeout%3D7s"
    assert shown_settings(server) == ["50ms 10000", "7s 10000"]
