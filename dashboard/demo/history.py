"""Gives a new demo two weeks of history, by running its routine work while the node's clock is set back."""

import random
import threading
from collections.abc import Iterator

from handrail_server.agents import actions
from handrail_server.dashboard.demo import seed_data
from handrail_server.runs.actions.messages import NewMessage, send_message
from handrail_server.runs.models import Run
from handrail_server.tenants.base import clock
from handrail_server.tenants.models import Tenant
from handrail_server.tenants.roles import Actor

_DAYS = 14
_REVISED_DAYS_AGO = 7
_HOUR_MS = 3_600_000
_HOURS_AGO_TODAY = (21, 17, 8, 5, 2)
"""The overview charts the last day by the hour."""
_POLL_SECONDS = 0.01
_MAX_POLLS = 1000

_CUSTOMER_QUESTIONS = (
    "Has my monitor arm, order A-1007, left the warehouse?",
    "Has my filing cabinet, order A-1008, left the warehouse?",
)
_STOCK_CHECK = "Give the daily count of open orders."


def play(actor: Actor, stopping: threading.Event) -> None:
    """Does nothing if there is another tenant, because the clock is the whole node's."""
    agents = {name: id for id, name in actions.agent_names(actor.tenant).items()}
    live = Run.objects.filter(tenant=actor.tenant, ended_at=None)
    try:
        for hours_ago, messages in _routine():
            if stopping.is_set() or Tenant.objects.exclude(id=actor.tenant.id).exists():
                return
            clock.skew_ms = -hours_ago * _HOUR_MS
            if hours_ago == _REVISED_DAYS_AGO * 24:
                revise_support(actor)
            for agent, text in messages:
                send_message(actor, agents[agent], NewMessage(content=text))
            if all(live.exists() and not stopping.wait(_POLL_SECONDS) for _ in range(_MAX_POLLS)):
                return
    finally:
        clock.skew_ms = 0


def revise_support(actor: Actor) -> None:
    """Gives the support agent its second version, unless it has one."""
    if support := actions.list_agents(actor.tenant).filter(name="support", version=1).first():
        actions.update_agent(actor, support.id, seed_data.SUPPORT_REVISED)


def _routine() -> Iterator[tuple[int, list[tuple[str, str]]]]:
    """How many hours ago each batch of messages is sent, oldest first. A message is an agent's name and a text."""
    chance = random.Random(1)  # Every demo has the same history.

    def questions(most: int) -> list[tuple[str, str]]:
        return [("support", chance.choice(_CUSTOMER_QUESTIONS)) for _ in range(chance.randint(1, most))]

    for days_ago in range(_DAYS, 0, -1):
        yield days_ago * 24, [("warehouse", _STOCK_CHECK), *questions(6)]
    for hours_ago in _HOURS_AGO_TODAY:
        yield hours_ago, questions(3)
