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
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median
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
    with _serving(database_url, workload.turns) as (rest, said), ThreadPoolExecutor(_SENDERS) as senders:
        messages = _agent(rest, name="bench", max_steps=workload.turns + 1, policy=_POLICY)

        def do_runs(count: int) -> None:
            for _ in senders.map(lambda _: rest(messages, {"content": "go"})["run_id"], range(count)):
                next(said)
            _wait_until_stored(rest)

        outcome = measure(workload, database_url, do_runs)
        runs = rest("/api/v1/runs?limit=1000")["data"]
        assert {(run["state"], run["step"]) for run in runs} == {("completed", workload.turns + 1)}
        return outcome


def ms_per_child(sizes: Sequence[int], rounds: int, database_url: str) -> dict[int, float]:
    """A parent launches so many children in the background, 250 to a turn, and waits for all of them."""
    with _serving(database_url, turns=0) as (rest, said):
        _agent(rest, name="child", policy={"subagents": {"mode": "disabled"}})
        messages = _agent(rest, name="parent", max_steps=1000)

        def timed(size: int) -> float:
            began = time.perf_counter()
            run_id = rest(messages, {"content": str(size)})["run_id"]
            for _ in range(size):
                next(said)
            _wait_until_stored(rest)
            seconds = time.perf_counter() - began
            assert [run["state"] for run in rest(f"/api/v1/runs/{run_id}/tree")["data"]] == ["completed"] * (size + 1)
            return seconds * 1000 / size

        timed(min(sizes))
        timings = [{size: timed(size) for size in sizes} for _ in range(rounds)]
        return {size: median(each[size] for each in timings) for size in sizes}


def _agent(rest: _Rest, **definition: Any) -> str:
    """The route that sends it messages."""
    return f"/api/v1/agents/{rest('/api/v1/agents', {'model': 'instant', **definition})['data']['id']}/messages"


def _wait_until_stored(rest: _Rest) -> None:
    while rest("/api/v1/runs?status=running&limit=1")["data"]:
        pass


@contextlib.contextmanager
def _serving(database_url: str, turns: int) -> Iterator[tuple[_Rest, Iterator[str]]]:
    """A server and its worker. Yields REST, and the lines that the worker prints."""
    with tempfile.TemporaryDirectory() as folder:
        env = {name: value for name, value in os.environ.items() if not name.startswith("HANDRAIL_")}
        env |= {"HANDRAIL_DATA_DIR": folder, "HANDRAIL_DATABASE_URL": database_url}

        def handrail(*arguments: str) -> str:
            return subprocess.run([*_HANDRAIL, *arguments], env=env, capture_output=True, text=True, check=True).stdout

        with _lines([*_HANDRAIL, "serve", "--port", "0"], env) as printed:
            url = next(printed).split()[-1]
            handrail("tenant", "create", "bench")
            key = handrail("key", "create", "--tenant", "bench", "--role", "admin").strip()
            with _lines([sys.executable, "-m", "bench.instant_worker", url, str(turns)], env, stdin=key) as said:
                next(said)
                rest = _Rest(url, key)
                while "error" in rest("/readyz"):
                    time.sleep(0.1)
                yield rest, said
            handrail("verify")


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
