"""The runs that the page benchmark really runs: the demo's, one in each other state, a large tree, and a long run."""

import asyncio
import contextlib
import subprocess
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from bench.processes import HANDRAIL, Rest, lines
from handrail.wire import ModelReply, ModelTask, ProposedCall, Tool, ToolReply, ToolTask
from handrail.worker.connection import Connection, OnText

CHAT = f"chat-{0:016}"

_MODEL, _UNSERVED_MODEL = "claude-haiku-4-5", "claude-sonnet-4-5"
"""Nothing is sent to a provider. These names only give the calls a price, which the demo's budget requires."""
_BRANCHES = 20
_EVENTS_PER_STEP = 4
_PATIENCE_SECONDS = 900


class Subjects(NamedTuple):
    """The ids of the runs whose pages are timed."""

    tree: int
    long: int
    last_sample: int
    """Runs up to this id may be copied. The large tree and the long run come after it."""


def run(env: dict[str, str], tree_runs: int = 0, events: int = 0) -> Subjects:
    """Starts a server and does the runs. Without sizes, the subjects are the demo's largest tree and its longest
    run.
    """
    with lines([*HANDRAIL, "serve", "--port", "0", "--demo"], env) as printed:
        url, _ = next(printed).split()[-1], next(printed)
        command = [*HANDRAIL, "key", "create", "--tenant", "demo", "--role", "admin"]
        key = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout.strip()
        return asyncio.run(_beside_a_worker(url, key, lambda: _drive(Rest(url, key), tree_runs, events)))


def _drive(rest: Rest, tree_runs: int, events: int) -> Subjects:
    def api(path: str, body: Any = None, method: str = "POST") -> Any:
        reply = rest(f"/api/v1/{path}", body, method)
        assert "error" not in reply, reply
        return reply.get("data", reply)

    def send(agent: str, content: object, **options: str) -> int:
        return int(api(f"agents/{agents[agent]}/messages", {"content": str(content), **options})["run_id"])

    def reach(run_id: int, state: str) -> int:
        def is_there() -> bool:
            run = api(f"runs/{run_id}")
            assert run["state"] == state or not run["ended_at"], run
            return bool(run["state"] == state)

        _wait_until(is_there)
        return run_id

    _wait_until(lambda: not api("runs?status=running&limit=1"))
    demo = {run["name"]: run["id"] for run in api("runs")}
    api("budget", {"monthly_usd": 5000}, "PUT")
    api("policy", {"limits": {"max_requests": None}}, "PUT")
    definitions: dict[str, dict[str, Any]] = {
        "stocktake": {},
        "aisle": {},
        "counter": {"tools": ["count_stock"], "max_steps": 10_000, "compaction": {}},
        "slow": {},
        "unserved": {"model": _UNSERVED_MODEL},
    }
    agents = {name: api("agents", {"name": name, "model": _MODEL, **each})["id"] for name, each in definitions.items()}
    agents["support"] = api(f"runs/{demo['support']}")["agent_id"]
    reach(send("support", "Please refund order A-1006.", conversation_key=CHAT), "completed")

    # The demo has no runs in these states. An empty list takes fewer queries, which would spoil the comparison.
    api(f"runs/{reach(send('unserved', 'Go on.'), 'blocked')}/cancel", {})
    reach(send("unserved", "Go on."), "blocked")
    reach(send("slow", "Go on.", conversation_key="busy"), "running")
    last_sample = reach(send("slow", "And then?", conversation_key="busy", if_busy="queue"), "queued")
    if not tree_runs:
        return Subjects(demo["manager"], demo["bookkeeper"], last_sample)
    long = send("counter", events // _EVENTS_PER_STEP)
    tree = send("stocktake", -(-tree_runs // _BRANCHES) - 1)
    return Subjects(reach(tree, "completed"), reach(long, "completed"), last_sample)


def _wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"The runs had not got there after {_PATIENCE_SECONDS} s.")
        time.sleep(0.25)


async def _beside_a_worker(url: str, key: str, work: Callable[[], Subjects]) -> Subjects:
    tools = [Tool("count_stock")]
    worker = Connection(
        url, key, worker_id="bench", tools=tools, models=[_MODEL], serve_model=_think, serve_tool=_count
    )
    serving = asyncio.create_task(worker.run())
    await worker.joined.wait()
    try:
        return await asyncio.to_thread(work)
    finally:
        serving.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await serving


async def _think(task: ModelTask, on_text: OnText) -> ModelReply:
    """Plays the model. An agent's message is a number: how many shelves each aisle has, or how many to count."""
    if task.purpose == "compact":
        return ModelReply("The shelves so far have been counted.")
    if task.agent == "slow":
        await asyncio.Event().wait()
    number = next(message.content for message in task.messages if message.content.isdigit())
    if task.agent == "counter" and task.step <= int(number):
        return ModelReply(f"I'll count shelf {task.step}.", (ProposedCall("count_stock", {}),))
    if task.agent == "stocktake" and task.step == 1:
        return _launch("aisle", number, _BRANCHES)
    if task.agent == "aisle" and task.step == 1:
        return _launch("counter", "1", int(number))
    return ModelReply("All is counted.")


def _launch(agent: str, message: str, count: int) -> ModelReply:
    launch = ProposedCall("launch_agent", {"agent_name": agent, "message": message})
    return ModelReply("I'll share the work out.", (launch,) * count)


async def _count(task: ToolTask) -> ToolReply:
    return ToolReply('{"item":"Desk lamp","in_stock":12,"reserved":3,"status":"as the books say"}')
