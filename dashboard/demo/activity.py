"""A day at the demo's shop: the messages that come in, and what an admin does about them.

Each step first looks at what is there, so a day that a crash cut short goes on at the next start.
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

_MOST_SECONDS = 30
_POLL_SECONDS = 0.05


def _approve_less(actor: Actor, run: Run) -> None:
    for ask in run.asks.filter(status="open"):
        edited = {**ask.arguments, "cents": 3800} if ask.tool == "refund" else None
        ask_actions.decide_ask(actor, ask.id, "approved", arguments=edited)


def _deny(actor: Actor, run: Run) -> None:
    for ask in run.asks.filter(status="open"):
        ask_actions.decide_ask(actor, ask.id, "denied", "Nothing is wrong with it, so it has to come back first.")


def _mend_and_retry(actor: Actor, run: Run) -> None:
    if _needs_another_go(run):
        actions.update_agent(actor, run.agent_id, seed_data.COPYWRITER_REVISED)
        forking.retry_run(actor, run.id)


def _mend_and_fork(actor: Actor, run: Run) -> None:
    if _needs_another_go(run):
        actions.update_agent(actor, run.agent_id, seed_data.TRACKER_REVISED)
        forking.fork_run(actor, run.id, 1, "Don't wait for the delivery. Say where the parcel is now.")


def _needs_another_go(run: Run) -> bool:
    return run.state == "failed" and not Run.objects.filter(agent=run.agent_id, forked_from_run_id=run.id).exists()


@dataclass(frozen=True)
class _Story:
    key: str
    agent: str
    message: str
    attend: Callable[[Actor, Run], None] | None = None
    """What the admin does each time that they look at the run, until it has ended."""
    limits: UsageLimits | None = None


_STORIES = (
    _Story("order-1001", "support", "My desk lamp, order A-1001, came without a bulb."),
    _Story("order-1004", "support", "My office chair, order A-1004, came three weeks late.", _approve_less),
    _Story("order-1005", "support", "I don't like the colour of my bookshelf, order A-1005.", _deny),
    _Story("order-1006", "support", "Our meeting table, order A-1006, doesn't fit the room. Please refund it."),
    _Story("order-1003", "tracker", "Where is my cable tray, order A-1003?", _mend_and_fork),
    _Story("newsletter", "copywriter", "Write this month's newsletter.", _mend_and_retry),
    _Story("weekly-review", "manager", "Write the weekly review."),
    # These three are left in the inbox.
    _Story("restock", "buyer", "Restock for the spring sale.", limits=UsageLimits(max_tool_calls=2, on_limit="ask")),
    _Story("order-1002", "support", "My standing desk, order A-1002, arrived with a scratched top."),
    _Story("offsite", "planner", "Plan a two-day offsite in Lisbon for twelve people."),
)
_LAST_ACTS = {"ask.approve": 2, "ask.deny": 1, "run.fork": 1, "run.retry": 1}


def play(actor: Actor, stopping: threading.Event) -> None:
    """Returns once the admin has nothing left to do. Other runs may still be going."""
    if _is_over(actor):
        return
    # A refusal means that someone has changed the demo, or the server is stopping. Neither is a reason not to serve.
    with suppress(RequestError):
        agents = {name: id for id, name in actions.agent_names(actor.tenant).items()}
        begun = {story: _begin(actor, story, agents[story.agent]) for story in _STORIES if story.agent in agents}
        attended = {run_id: story.attend for story, run_id in begun.items() if story.attend}
        deadline = time.monotonic() + _MOST_SECONDS
        while attended and time.monotonic() < deadline and not stopping.wait(_POLL_SECONDS):
            for run in Run.objects.filter(id__in=list(attended)):
                attended[run.id](actor, run)
                if run.ended_at:
                    del attended[run.id]


def _is_over(actor: Actor) -> bool:
    """The audit log tells, since it outlasts the runs."""
    done = AuditEntry.objects.filter(tenant=actor.tenant)
    return all(done.filter(action=action)[:count].count() == count for action, count in _LAST_ACTS.items())


def _begin(actor: Actor, story: _Story, agent_id: int) -> int:
    if run := Run.objects.filter(agent=agent_id, conversation__key=story.key).order_by("id").first():
        return run.id
    message = NewMessage(content=story.message, conversation_key=story.key, limits=story.limits)
    return send_message(actor, agent_id, message)
