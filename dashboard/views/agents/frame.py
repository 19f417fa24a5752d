"""What every page of one agent has: its heading, its tabs, and the chat."""

from collections.abc import Mapping
from typing import Any

from handrail_server.agents.models import Agent
from handrail_server.dashboard.views.agents import chat
from handrail_server.dashboard.views.page import Page
from handrail_server.dashboard.views.visit import Visit


def framed(visit: Visit, agent: Agent, tab: str, context: Mapping[str, Any], *fragments: str) -> Page:
    visit = chat.with_conversation(visit)
    talk = chat.read_chat(visit, agent)
    live = ("agents/head.html", "agents/chat_turns.html", "agents/chat_dock.html", *fragments)
    return Page(
        f"agents/{tab}.html",
        agent.name,
        "agents",
        {"visit": visit, "agent": agent, "tab": tab, "chat": talk, **context},
        live,
        pinned={"chat": talk.key},
        tree=talk.latest.id if talk.latest else None,
        streamed_run=talk.latest.id if talk.latest else None,
        writing=talk.writing,
    )
