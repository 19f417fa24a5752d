"""The demo's agents, and the script that stands in for their model."""

from typing import Any

MODEL = "demo-script"

FIRST_MESSAGES = {
    "planner": "Plan a two-day offsite in Lisbon for twelve people.",
    "support": "My standing desk, order A-1002, arrived with a scratched top.",
}


def _launch(agent: str, message: str) -> dict[str, Any]:
    return {"name": "launch_agent", "arguments": {"agent_name": agent, "message": message}}


def _agent(
    name: str, description: str, prompt: str, tools: list[str], launches: list[str], **policy: Any
) -> dict[str, Any]:
    subagents = {"mode": "allowlist", "allowed_agents": launches} if launches else {"mode": "disabled"}
    definition = {"name": name, "description": description, "system_prompt": prompt, "model": MODEL, "tools": tools}
    return {**definition, "policy": {"subagents": subagents, **policy}}


AGENTS = [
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
    _agent(
        "support",
        "Looks orders up and refunds them. A refund over €100 needs approval.",
        "You help the shop's customers. Look an order up before you refund it.",
        ["look_up_order", "refund"],
        launches=[],
        rules=[{"tool": "refund", "verdict": "ask", "when": [{"arg": "cents", "op": ">", "value": 10_000}]}],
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

_REFUND = {"name": "refund", "arguments": {"order_id": "A-1002", "cents": 16_000, "reason": "The top is scratched."}}

SCRIPT = [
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
    {
        "agent": "support",
        "steps": [
            {
                "say": "I'll look at the order.",
                "calls": [{"name": "look_up_order", "arguments": {"order_id": "A-1002"}}],
            },
            {"say": "It arrived damaged, so I'll refund a quarter.", "delay": 2, "calls": [_REFUND]},
            {"say": "{result}", "delay": 0.6},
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
