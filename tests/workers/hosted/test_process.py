"""`python -m handrail_server.workers.hosted`, against a stand-in for its node."""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from websockets.sync.server import serve

from handrail import wire
from tests.support.provider import HttpError, Reply
from tests.support.waiting import until
from tests.workers.hosted.conftest import KEY

ROOT = Path(__file__).parents[3]


class Node:
    def __init__(self, worker, socket):
        self.worker = worker
        self.socket = socket
        self.join = self.next("phx_join")

    def give(self, task):
        self.socket.send(wire.frame("llm_task", task))

    def next(self, wanted):
        """The payload of the next frame of that event. Every frame up to it is acknowledged."""
        while True:
            _, ref, _, event, payload = json.loads(self.socket.recv(timeout=120))
            if ref:
                self.socket.send(wire.frame("phx_reply", {"status": "ok", "response": {}}, ref=ref))
            if event == wanted:
                return payload


@contextlib.contextmanager
def started(environment=()):
    sockets, done = queue.Queue(), threading.Event()
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-m", "handrail_server.workers.hosted"]
    with (
        serve(lambda socket: (sockets.put(socket), done.wait()), "127.0.0.1", 0) as server,
        subprocess.Popen(command, cwd=ROOT, env=os.environ | dict(environment), **pipes) as worker,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.socket.getsockname()[1]}"
        launch = {"url": url, "token": "t0ken", "allow_private": ["127.0.0.1"], "proxy": None, "max_frame": 2_000_000}
        print(json.dumps(launch), file=worker.stdin, flush=True)
        try:
            yield Node(worker, sockets.get(timeout=60))
        finally:
            worker.kill()
            done.set()


def slow(hosted):
    return hosted.task("scripted", endpoint={"script": [{"steps": [{"say": "Slowly does it", "delay": 600}]}]})


def test_it_joins_ignores_sigint_and_dies_in_mid_call_when_stdin_closes(hosted):
    with started() as node:
        assert "token=t0ken" in node.socket.request.path
        assert node.join.items() >= {"worker_id": "hosted", "concurrency": 1024, "max_frame": 2_000_000}.items()

        node.worker.send_signal(signal.SIGINT)
        node.give(slow(hosted))
        assert node.next("text_delta")["text"] == "Slowly "

        node.worker.stdin.close()
        assert node.worker.wait(10) == 0


def test_sigterm_lets_the_call_in_hand_finish(hosted):
    task = hosted.task("scripted", endpoint={"script": [{"steps": [{"say": "Nearly done", "delay": 0.5}]}]})
    with started() as node:
        node.give(task)
        node.next("text_delta")

        node.worker.terminate()

        assert node.next("tool_result")["content"] == "Nearly done"
        assert node.worker.wait(10) == 0


def test_it_answers_while_providers_load_and_takes_nothing_from_the_environment(hosted, provider):
    names = ["OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"]
    environment = {
        **dict.fromkeys([*names, "GOOGLE_API_KEY", "GEMINI_API_KEY", "GOOGLE_CLOUD_PROJECT"], "leaked"),
        **dict.fromkeys(["HTTP_PROXY", "http_proxy", "https_proxy", "ALL_PROXY", "OPENAI_BASE_URL"], provider.url),
        "no_proxy": "",
        "NO_PROXY": "",
        "OPENAI_CUSTOM_HEADERS": "Authorization: Bearer leaked",
        "ANTHROPIC_CUSTOM_HEADERS": "X-Api-Key: leaked",
        "OPENAI_LOG": "debug",
    }
    provider.respond = lambda request: HttpError(401, f"Bad key {KEY}") if request.key == KEY else Reply("Hi")
    with started(environment) as node:
        for kind in ("openai", "anthropic", "google"):
            node.give(hosted.task(kind, task_id=kind))
            node.give(hosted.task(kind, task_id=f"keyless {kind}", endpoint={"api_key": None}))
        node.give(hosted.task("scripted", task_id="scripted"))

        assert node.next("tool_result")["task_id"] == "scripted"
        assert provider.requests == []
        results = [node.next("tool_result") for _ in range(6)]

        node.worker.stdin.close()
        until(lambda: node.worker.poll() is not None)
        assert KEY not in node.worker.stderr.read() + json.dumps(results)
    assert sorted(request.key for request in provider.requests) == ["no-key"] * 3 + [KEY] * 3
    assert not any("leaked" in str(request.headers) or "http://" in request.path for request in provider.requests)


def test_nothing_slow_is_imported_before_the_join():
    probe = "import sys, handrail_server.workers.hosted.main; print(*sys.modules)"

    loaded = subprocess.run([sys.executable, "-c", probe], cwd=ROOT, capture_output=True, text=True).stdout.split()

    assert "handrail.worker.connection" in loaded
    assert {"pydantic_ai", "httpx2", "openai", "anthropic", "google.genai", "django"}.isdisjoint(loaded)


@pytest.mark.parametrize(("line", "status"), [("", 0), ('{"token": "t0ken"}\n', 1)])
def test_without_a_usable_launch_it_exits_with_no_traceback(line, status):
    command = [sys.executable, "-m", "handrail_server.workers.hosted"]

    ended = subprocess.run(command, cwd=ROOT, input=line, capture_output=True, text=True)

    assert ended.returncode == status
    assert "Traceback" not in ended.stderr
