"""How long one tenant's message takes while another tenant gives the node the most costly work that it can."""

import contextlib
import itertools
import json
import random
import sys
import time
from collections.abc import Callable, Iterator
from statistics import median
from typing import Any

from bench.busy_worker import MODEL, NESTED
from bench.findings import Finding
from bench.installation import Installation
from bench.processes import Rest, environment, lines, new_database

_SECONDS_A_ROUND = 2
_NOTES, _TOOLS = 10_000, 2000
_WORDS = [f"word{number}" for number in range(200)]

Load = Callable[[], None]
"""Does one round of a busy tenant's work."""


class BusyTenant(contextlib.ExitStack):
    def __init__(self, handrail: Installation, slug: str) -> None:
        super().__init__()
        self.handrail = handrail
        self._key = handrail.rest.data("/tenants", {"slug": slug})["key"]
        self.rest = Rest(handrail.urls[0], self._key)
        self.editions = itertools.count(1)
        """A counter that makes each save differ from the last, so that the node has to store it."""

    @contextlib.contextmanager
    def worker(self, tools: int) -> Iterator[None]:
        arguments = [self.handrail.urls[0], str(tools), str(next(self.editions))]
        with lines([sys.executable, "-m", "bench.busy_worker", *arguments], environment("", ""), self._key) as printed:
            assert next(printed).strip() == "joined"
            yield

    def agent(self, tools_declared: int = 1, **definition: Any) -> int:
        self.enter_context(self.worker(tools_declared))
        return int(self.rest.data("/agents", {"name": "busy", "model": MODEL, **definition})["id"])

    def turn(self, agent: int, count: int, tool: str, arguments: Any, *, results: int) -> None:
        """Does one run with one turn of `count` tool calls, and checks that `results` of them succeed."""
        content = f"{count} {json.dumps([tool, arguments])}"
        run_id = self.rest.data(f"/agents/{agent}/messages", {"content": content})["run_id"]
        while not (run := self.rest.data(f"/runs/{run_id}"))["ended_at"]:
            time.sleep(0.05)
        assert run["state"] == "completed", run["error"]
        outcomes = json.loads(run["output"])
        assert (outcomes.get("results", 0), sum(outcomes.values())) == (results, count), outcomes


def _saving_a_schema(tenant: BusyTenant) -> Load:
    def load() -> None:
        assert "SCHEMA_CHECK_MS" in str(tenant.rest("/api/v1/agents", {"name": "nested", "output_schema": NESTED}))

    return load


def _calling_with_a_schema(tenant: BusyTenant) -> Load:
    agent = tenant.agent()
    return lambda: tenant.turn(agent, 256, "nested", {"value": {}}, results=0)


def _rules(tenant: BusyTenant) -> Load:
    agent = tenant.agent()

    def load() -> None:
        first = 100 * next(tenant.editions)
        patterns = (rf"^[\w.+-]{{1,64}}@blocked{number}\.example$" for number in range(first, first + 100))
        conditions = ({"arg": "to", "op": "matches", "value": pattern} for pattern in patterns)
        rules = [{"tool": "update_*", "verdict": "deny", "when": [condition]} for condition in conditions]
        tenant.rest.data(f"/agents/{agent}", {"policy": {"rules": rules}}, "PUT")
        tenant.turn(agent, 20, "update_record_0", {"to": "userNUMBER@allowed.example"}, results=20)

    return load


def _recalls(tenant: BusyTenant) -> Load:
    agent = tenant.agent(memory=True)
    tenant.handrail.python(f"from bench.isolation import store_notes; store_notes({agent})")
    query = f"wordNUMBER {' '.join(_WORDS[:5])}"
    return lambda: tenant.turn(agent, 256, "memory_recall", {"query": query}, results=64)


def store_notes(agent_id: int) -> None:
    """Runs in a process with the node's settings, because saving 10,000 notes by REST would take a minute."""
    from django.db import transaction

    from handrail_server.agents.memory import actions as memory_actions
    from handrail_server.agents.models import Agent

    tenant_id, dice = Agent.objects.get(id=agent_id).tenant_id, random.Random(0)
    with transaction.atomic():
        for number in range(_NOTES):
            memory_actions.remember(tenant_id, agent_id, 0, f"Note {number}", " ".join(dice.choices(_WORDS, k=60)), [])


def _unknown_tools(tenant: BusyTenant) -> Load:
    agent = tenant.agent(_TOOLS)
    return lambda: tenant.turn(agent, 256, "update_recordNUMBER", {}, results=0)


def _skill_reads(tenant: BusyTenant) -> Load:
    main = "---\nname: manual\ndescription: The manual.\n---\nRead all.md."
    tenant.rest.data("/skills", {"files": {"SKILL.md": main, "all.md": "0123456789" * 100_000}})
    agent = tenant.agent(skills=["manual"])
    return lambda: tenant.turn(agent, 250, "skill", {"name": "manual", "file": "all.md"}, results=5)


def _applying(tenant: BusyTenant) -> Load:
    def load() -> None:
        edition = next(tenant.editions)
        rules = [{"tool": "@side_effect", "verdict": "ask", "expires_after": 60 + edition}]
        agent = {"model": "instant", "system_prompt": f"Edition {edition}.", "policy": {"rules": rules}}
        tenant.rest.data("/apply", {"agents": [{"name": f"agent-{number}", **agent} for number in range(300)]})

    return load


def _joining(tenant: BusyTenant) -> Load:
    def load() -> None:
        with tenant.worker(_TOOLS):
            pass

    return load


def _many_tools(tenant: BusyTenant) -> Load:
    agent = tenant.agent(_TOOLS)
    return lambda: tenant.turn(agent, 256, "update_record_NUMBER", {"id": 1}, results=256)


LOADS: dict[str, tuple[str, Callable[[BusyTenant], Load]]] = {
    "schema": ("saving a nested schema", _saving_a_schema),
    "schema-calls": ("256 calls with that schema", _calling_with_a_schema),
    "rules": ("100 rules with patterns", _rules),
    "recalls": (f"256 recalls of {_NOTES:,} notes", _recalls),
    "unknown-tools": ("256 unknown tool names", _unknown_tools),
    "skill-reads": ("250 reads of a 1 MB file", _skill_reads),
    "apply": ("apply of 300 agents", _applying),
    "join": (f"a join with {_TOOLS:,} tools", _joining),
    "many-tools": (f"turns with {_TOOLS:,} tools", _many_tools),
}
"""By the name that `--loads` takes: a title, and a function that prepares the load."""


def isolation(rounds: int, loads: list[str], databases: list[str]) -> Iterator[Finding]:
    for database in databases:
        with (
            new_database() if database == "postgresql" else contextlib.nullcontext("") as url,
            Installation(url, shared=True) as handrail,
        ):
            handrail.rest.data("/tenants", {"slug": "quiet"})
            messages = handrail.agent("quiet", "quiet")
            _one_message(handrail, messages)
            for name in loads:
                yield _beside(handrail, messages, name, database, rounds * _SECONDS_A_ROUND)


def _beside(handrail: Installation, messages: str, name: str, database: str, seconds: float) -> Finding:
    """Repeats a load for `seconds`, while the quiet tenant sends one message after another. Reports the slowest."""
    title, prepare = LOADS[name]
    with BusyTenant(handrail, name) as tenant:
        load = prepare(tenant)
        handrail.rest.close_connections()
        tenant.rest.close_connections()
        ends_at = time.monotonic() + seconds

        def repeat() -> int:
            count = 0
            while not count or time.monotonic() < ends_at:
                load()
                count += 1
            return count

        loading = handrail.senders.submit(repeat)
        took = [_one_message(handrail, messages)]
        while not loading.done():
            took.append(_one_message(handrail, messages))
        basis = f"slowest of {len(took)}, median {median(took):.2f} s; {loading.result()} loads"
    return Finding(f"{database}: a message beside {title}", max(took), "s", at_most=1, basis=basis)


def _one_message(handrail: Installation, messages: str) -> float:
    """The seconds from sending a message until REST shows that its run has ended."""
    began = time.perf_counter()
    (run_id,) = handrail.send(messages, "turns=0", tenant="quiet")
    next(handrail.worker_output)
    while not (run := handrail.rest.data(f"/runs/{run_id}", tenant="quiet"))["ended_at"]:
        time.sleep(0.005)
    assert run["state"] == "completed"
    return time.perf_counter() - began
