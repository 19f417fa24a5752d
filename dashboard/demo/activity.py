"""Fills the demo with runs. It sends messages to the agents, and plays an admin who approves, retries and forks.

Each step first checks whether it has been done, so activity that a crash interrupted continues at the next start.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from handrail_server.agents import actions
from handrail_server.dashboard.demo import seed_data
from handrail_server.policies.schema import UsageLimits
from handrail_server.runs.actions import asks as ask_actions
from handrail_server.runs.actions import forking
from handrail_server.runs.actions.messages import NewMessage, send_message
from handrail_server.runs.models import Run
from handrail_server.tenants.base.errors import RequestError
from handrail_server.tenants.models import AuditEntry
from handrail_server.tenants.roles import Actor

_MAX_SECONDS = 30
_POLL_SECONDS = 0.05


def _approve_smaller_refund(actor: Actor, run: Run) -> None:
    for ask in run.asks.filter(status="open"):
        edited = {**ask.arguments, "cents": 3800} if ask.tool == "refund" else None
        ask_actions.decide_ask(actor, ask.id, "approved", arguments=edited)


def _deny(actor: Actor, run: Run) -> None:
    for ask in run.asks.filter(status="open"):
        ask_actions.decide_ask(actor, ask.id, "denied", "Nothing is wrong with it, so it has to come back first.")


def _fix_agent_and_retry(actor: Actor, run: Run) -> None:
    if _failed_and_not_forked(run):
        actions.update_agent(actor, run.agent_id, seed_data.COPYWRITER_REVISED)
        forking.retry_run(actor, run.id)


def _fix_agent_and_fork(actor: Actor, run: Run) -> None:
    if _failed_and_not_forked(run):
        actions.update_agent(actor, run.agent_id, seed_data.TRACKER_REVISED)
        forking.fork_run(actor, run.id, 1, "Don't wait for the delivery. Say where the parcel is now.")


def _failed_and_not_forked(run: Run) -> bool:
    return run.state == "failed" and not Run.objects.filter(agent=run.agent_id, forked_from_run_id=run.id).exists()


@dataclass(frozen=True)
class _Scenario:
    key: str
    agent: str
    message: str
    admin_action: Callable[[Actor, Run], None] | None = None
    """The admin's action. It is called on every poll until the run has ended."""
    limits: UsageLimits | None = None


_SCENARIOS = (
    _Scenario("order-1001", "support", "My desk lamp, order A-1001, came without a bulb."),
    _Scenario(
        "order-1004", "support", "My office chair, order A-1004, came three weeks late.", _approve_smaller_refund
    ),
    _Scenario("order-1005", "support", "I don't like the colour of my bookshelf, order A-1005.", _deny),
    _Scenario("order-1006", "support", "Our meeting table, order A-1006, doesn't fit the room. Please refund it."),
    _Scenario("order-1003", "tracker", "Where is my cable tray, order A-1003?", _fix_agent_and_fork),
    _Scenario("newsletter", "copywriter", "Write this month's newsletter.", _fix_agent_and_retry),
    _Scenario("weekly-review", "manager", "Write the weekly review."),
    # These three stay open in the inbox.
    _Scenario("restock", "buyer", "Restock for the spring sale.", limits=UsageLimits(max_tool_calls=2, on_limit="ask")),
    _Scenario("order-1002", "support", "My standing desk, order A-1002, arrived with a scratched top."),
    _Scenario("offsite", "planner", "Plan a two-day offsite in Lisbon for twelve people."),
)
_FINAL_AUDIT_COUNTS = {"ask.approve": 2, "ask.deny": 1, "run.fork": 1, "run.retry": 1}
"""How many audit entries of each kind exist once the admin has done everything."""


def play(actor: Actor, stopping: threading.Event) -> None:
    """Start the runs, and return once the admin has nothing left to do. Some runs may still be going."""
    if _is_finished(actor):
        return
    # An error here means that someone has edited the demo, or that the server is stopping. Neither should stop startup.
    with suppress(RequestError):
        agents = {name: id for id, name in actions.agent_names(actor.tenant).items()}
        run_ids = {
            scenario: _start_run(actor, scenario, agents[scenario.agent])
            for scenario in _SCENARIOS
            if scenario.agent in agents
        }
        pending = {run_id: scenario.admin_action for scenario, run_id in run_ids.items() if scenario.admin_action}
        deadline = time.monotonic() + _MAX_SECONDS
        while pending and time.monotonic() < deadline and not stopping.wait(_POLL_SECONDS):
            for run in Run.objects.filter(id__in=list(pending)):
                pending[run.id](actor, run)
                if run.ended_at:
                    del pending[run.id]


def _is_finished(actor: Actor) -> bool:
    """Checks the audit log and not the runs, because the runs may have been deleted."""
    done = AuditEntry.objects.filter(tenant=actor.tenant)
    return all(done.filter(action=action)[:count].count() == count for action, count in _FINAL_AUDIT_COUNTS.items())


def _start_run(actor: Actor, scenario: _Scenario, agent_id: int) -> int:
    """Start the scenario's run, unless it already exists. Returns the run's id."""
    if run := Run.objects.filter(agent=agent_id, conversation__key=scenario.key).order_by("id").first():
        return run.id
    message = NewMessage(content=scenario.message, conversation_key=scenario.key, limits=scenario.limits)
    return send_message(actor, agent_id, message)
