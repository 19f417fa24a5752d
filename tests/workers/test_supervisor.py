"""Restarting the hosted worker."""

import socket

from handrail_server.workers.hosted.config import WorkerConfig
from handrail_server.workers.supervisor import Supervisor
from tests.support.waiting import until


def test_a_hosted_worker_that_never_connects_is_killed_and_started_again(monkeypatch, caplog):
    monkeypatch.setattr("handrail_server.workers.supervisor.PATIENCE_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        supervisor = Supervisor(
            WorkerConfig(url=f"http://127.0.0.1:{silent.getsockname()[1]}", token="t"), lambda: False
        )
        supervisor.start()
        try:
            until(lambda: "ended with status -9, and is started again" in caplog.text)
        finally:
            supervisor.stop(0)
    assert "has not been connected" in caplog.text
