"""The demo tenant. Its model is scripted, and everything else about its runs is real."""

from typing import Any

from django.db import transaction

from agents import actions
from runs.messaging import NewMessage, send_message
from runs.models import Run
from tenants import members, tenancy, vault
from tenants.models import AuditEntry, Role, User
from tenants.receipts import make_ticket
from tenants.refusals import Conflict
from tenants.roles import Actor

SLUG = "demo"
EMAIL = "demo@example.com"
MODEL = "demo-script"

_BY = "demo"
_REQUEST = "Plan a two-day offsite in Lisbon for twelve people."


def _launch(agent: str, message: str) -> dict[str, Any]:
    return {"name": "launch_agent", "arguments": {"agent_name": agent, "message": message}}


def _agent(name: str, description: str, prompt: str, tools: list[str], launches: list[str]) -> dict[str, Any]:
    rules = {"mode": "allowlist", "allowed_agents": launches} if launches else {"mode": "disabled"}
    definition = {"name": name, "description": description, "system_prompt": prompt, "model": MODEL, "tools": tools}
    return {**definition, "policy": {"subagents": rules}}


_AGENTS = [
    _agent(
        "researcher",
        "Finds venues and compares them.",
        "You compare venues. Answer with a short table.",
        ["wait"],
        launches=[],
    ),
    _agent(
        "booker",
        "Reserves a venue, once a person has chosen the date.",
        "You reserve venues. Never pick a date yourself: ask a person.",
        ["ask_human"],
        launches=[],
    ),
    _agent(
        "planner",
        "Plans an event, with a researcher and a booker working side by side.",
        "You plan events. Delegate the research and the booking, then sum up.",
        ["launch_agent", "list_agents"],
        launches=["researcher", "booker"],
    ),
]

_VENUES = """Three venues fit:

| Venue | Seats | Per day |
|---|---|---|
| Riverside loft | 16 | €640 |
| Garden studio | 12 | €480 |
| Old library | 30 | €900 |

The **garden studio** is the best value."""

_QUESTION = {
    "question": "The garden studio is free on two sets of dates. Which shall I reserve?",
    "choices": ["14 and 15 May", "21 and 22 May"],
}

_SCRIPT = [
    {
        "agent": "planner",
        "steps": [
            {
                "say": "I'll have the venues compared while the booking is prepared.",
                "delay": 0.6,
                "calls": [
                    _launch("researcher", "Compare venues for this request: {input}"),
                    _launch("booker", "Reserve a venue for this request: {input}"),
                ],
            },
            {"say": "The plan is ready.\n\n{result}", "delay": 1.2},
        ],
    },
    {"agent": "researcher", "steps": [{"say": _VENUES, "delay": 1.5}]},
    {
        "agent": "booker",
        "steps": [
            {
                "say": "The date is a person's decision, so I'll ask.",
                "delay": 0.6,
                "calls": [{"name": "ask_human", "arguments": _QUESTION}],
            },
            {"say": "I reserved the garden studio for **{result}**.", "delay": 0.8},
        ],
    },
]


def install() -> User:
    """Make what is missing, and return the user who may sign in. The writer must be running."""
    with transaction.atomic():
        if (tenant := tenancy.find_tenant(SLUG)) is None:
            tenant = tenancy.create_tenant(SLUG, by=_BY)
            _furnish(Actor(tenant, Role.ADMIN, _BY))
    # The link that `serve` prints signs in as an admin, so it must never lead into a tenant that holds real work.
    member = tenant.members.filter(user__email=EMAIL).first()
    if not member or not AuditEntry.objects.filter(tenant=tenant, action="tenant.create", actor=_BY).exists():
        raise Conflict(f"The tenant '{SLUG}' exists, but not as --demo made it. Use another HANDRAIL_DATA_DIR.")
    planner = actions.list_agents(tenant).filter(name="planner").first()
    if planner and not Run.objects.filter(tenant=tenant).exists():
        actor = Actor(tenant, Role.ADMIN, _BY)
        ticket = make_ticket(actor, "demo", "first run", None)
        send_message(actor, planner.id, NewMessage(content=_REQUEST, conversation_key="offsite"), ticket)
    return member.user


def _furnish(actor: Actor) -> None:
    members.add_member(actor, EMAIL, Role.ADMIN.value)
    vault.create_model(actor, {"name": MODEL, "provider": "scripted", "script": _SCRIPT})
    for agent in _AGENTS:
        actions.create_agent(actor, agent)
