"""The workload on the whole of Handrail: `handrail serve`, messages by REST, and a worker process on the socket."""

import contextlib
import http.client
import json
import os
import queue
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import urlsplit

from bench.workload import Outcome, Workload, measure

_HANDRAIL = [sys.executable, "-m", "dashboard.cli"]
_SENDERS = 16
_POLICY = {
    "otherwise": "deny",
    "rules": [{"tool": "fetch", "verdict": "allow"}, {"tool": "@side_effect", "verdict": "ask"}],
}


class _Rest:
    """On `http.client`, because the load shares its cores with what it measures."""

    def __init__(self, url: str, key: str) -> None:
        self._headers = {"Authorization": f"Bearer {key}"}
        self._idle: queue.SimpleQueue[http.client.HTTPConnection] = queue.SimpleQueue()
        for _ in range(_SENDERS):
            self._idle.put(http.client.HTTPConnection(urlsplit(url).netloc, timeout=60))

    def __call__(self, path: str, body: Any = None) -> Any:
        connection = self._idle.get()
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        connection.request(method, path, content, self._headers)
        response = connection.getresponse()
        reply = json.loads(response.read())
        self._idle.put(connection)
        return reply


def run(workload: Workload, database_url: str) -> Outcome:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        env = {name: value for name, value in os.environ.items() if not name.startswith("HANDRAIL_")}
        env |= {"HANDRAIL_DATA_DIR": folder, "HANDRAIL_DATABASE_URL": database_url}

        def handrail(*arguments: str) -> str:
            return subprocess.run([*_HANDRAIL, *arguments], env=env, capture_output=True, text=True, check=True).stdout

        url = next(stack.enter_context(_lines([*_HANDRAIL, "serve", "--port", "0"], env))).split()[-1]
        handrail("tenant", "create", "bench")
        key = handrail("key", "create", "--tenant", "bench", "--role", "admin").strip()
        worker = [sys.executable, "-m", "bench.instant_worker", url, str(workload.turns)]
        said = stack.enter_context(_lines(worker, env, stdin=key))
        next(said)
        rest, senders = _Rest(url, key), stack.enter_context(ThreadPoolExecutor(_SENDERS))
        while "error" in rest("/readyz"):
            time.sleep(0.1)
        definition = {"name": "bench", "model": "instant", "max_steps": workload.turns + 1, "policy": _POLICY}
        messages = f"/api/v1/agents/{rest('/api/v1/agents', definition)['data']['id']}/messages"

        def do_runs(count: int) -> None:
            for _ in senders.map(lambda _: rest(messages, {"content": "go"})["run_id"], range(count)):
                next(said)
            while rest("/api/v1/runs?status=running&limit=1")["data"]:
                pass

        outcome = measure(workload, database_url, do_runs)
        runs = rest("/api/v1/runs?limit=1000")["data"]
        assert {(run["state"], run["step"]) for run in runs} == {("completed", workload.turns + 1)}
        handrail("verify")
        return outcome


@contextlib.contextmanager
def _lines(command: list[str], env: dict[str, str], stdin: str = "") -> Iterator[Iterator[str]]:
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdin
        assert process.stdout
        try:
            print(stdin, file=process.stdin, flush=True)
            yield iter(process.stdout)
        finally:
            process.kill()
