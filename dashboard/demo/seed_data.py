"""What the demo tenant is created with: its models, agents, policies, skill and memory."""

from decimal import Decimal
from typing import Any

from handrail_server.dashboard.demo.model_script import CHEAPER_SCENES, OUTAGE, SCRIPT

MODEL = "demo-script"
SMALL_MODEL = "demo-script-small"
CHEAPER_MODEL = "demo-script-cheap"
MONTHLY_USD = Decimal(10)

MODELS: list[dict[str, Any]] = [
    {
        "name": MODEL,
        "provider": "scripted",
        "script": SCRIPT,
        "default": True,
        "input_usd_per_mtok": "5",
        "output_usd_per_mtok": "25",
    },
    {
        "name": SMALL_MODEL,
        "provider": "scripted",
        "script": [OUTAGE, *SCRIPT],
        "input_usd_per_mtok": "1",
        "output_usd_per_mtok": "5",
        "context_tokens": 4096,
        "output_tokens": 512,
    },
    {
        "name": CHEAPER_MODEL,
        "provider": "scripted",
        "script": CHEAPER_SCENES,
        "input_usd_per_mtok": "1.5",
        "output_usd_per_mtok": "7.5",
    },
]


def _refund_over(cents: int, verdict: str) -> dict[str, Any]:
    return {"tool": "refund", "verdict": verdict, "when": [{"arg": "cents", "op": ">", "value": cents}]}


TENANT_POLICY = {"rules": [_refund_over(50_000, "deny")]}

_SPLIT_REFUNDS = {
    "tool": "refund",
    "verdict": "ask",
    "when": [{"arg": "cents", "op": "<=", "value": 10_000}],
    "total": {"of": "cents", "per": ["order_id"], "within": 86_400, "over": 10_000},
    "approvals": 2,
    "describe": "Refund {cents} more cents of order {order_id}",
}
"""Two people must approve small refunds that add up to a large one."""


def _launches(*agents: str) -> dict[str, Any]:
    return {"subagents": {"mode": "allowlist", "allowed_agents": list(agents)} if agents else {"mode": "disabled"}}


def _agent(name: str, description: str, prompt: str, tools: list[str], **settings: Any) -> dict[str, Any]:
    definition = {"name": name, "description": description, "system_prompt": prompt, "model": MODEL, "tools": tools}
    return {**definition, "policy": _launches(), **settings}


# An allowlist can name only agents that exist, so each agent comes after the agents that it launches.
AGENTS = [
    _agent(
        "researcher",
        "Finds venues and suppliers, and compares them.",
        "You compare offers. Answer with a short table.",
        ["wait"],
    ),
    _agent(
        "booker",
        "Reserves a venue, once a person has chosen the date.",
        "You reserve venues. Never pick a date yourself: ask a person.",
        ["ask_human"],
    ),
    _agent(
        "planner",
        "Plans an event, with a researcher and a booker working side by side.",
        "You plan events. Delegate the research and the booking, then sum up.",
        ["launch_agent", "list_agents"],
        policy=_launches("researcher", "booker"),
    ),
    _agent(
        "tracker",
        "Says where a parcel is.",
        "You follow parcels. Check the order until it is delivered.",
        ["look_up_order"],
        model=SMALL_MODEL,
        max_steps=6,
    ),
    _agent(
        "support",
        "Looks orders up and refunds them. A refund over €100 needs approval.",
        "You help the shop's customers. Look an order up before you refund it.",
        ["look_up_order", "refund", "launch_agent"],
        policy={
            **_launches("tracker"),
            "rules": [
                _refund_over(10_000, "ask"),
                {"tool": "refund", "verdict": "ask", "after_calls": 2},
                _SPLIT_REFUNDS,
            ],
        },
    ),
    _agent(
        "bookkeeper",
        "Checks each order's payments and refunds. Its model has a small window, so its history is compacted.",
        "You keep the shop's books. Check the orders one at a time, and change nothing.",
        ["list_orders", "look_up_order"],
        model=SMALL_MODEL,
        compaction={"start_at": 0.2, "tail_tokens": 200, "summary_tokens": 64},
    ),
    _agent(
        "copywriter",
        "Writes the newsletter and the product pages.",
        "You write for the shop. Be plain and brief.",
        [],
        model=SMALL_MODEL,
        retry={"initial_delay": 0.1},
    ),
    _agent(
        "buyer",
        "Finds what to restock, and from whom.",
        "You restock the shop. Have suppliers compared before you recommend one.",
        ["list_orders", "launch_agent"],
        policy=_launches("researcher"),
    ),
    _agent(
        "warehouse",
        "Looks after deliveries and stock.",
        "You run the warehouse. Have each open parcel tracked, and the stock refilled.",
        ["list_orders", "launch_agent"],
        policy=_launches("tracker", "buyer"),
    ),
    _agent(
        "manager",
        "Writes the weekly review from the reports of the warehouse and the bookkeeper.",
        "You review the shop's week. Delegate, then say what needs attention.",
        ["launch_agent", "list_agents"],
        policy={
            **_launches("warehouse", "bookkeeper", "copywriter"),
            "rules": [{"tool": "@side_effect", "verdict": "deny"}],
            "limits": {"max_cost_usd": "2", "on_limit": "ask"},
        },
    ),
]

# Later edits, which give these agents a second version.
SUPPORT_REVISED = {
    "system_prompt": "You help the shop's customers. Look an order up before you refund it.\n"
    "Follow the refunds skill, and keep a note of any fault that may come up again.",
    "tools": ["look_up_order", "refund", "launch_agent", "skill", "memory_*"],
    "skills": ["refunds"],
    "memory": True,
}
SUPPORT_DRAFT = {
    "model": CHEAPER_MODEL,
    "system_prompt": f"{SUPPORT_REVISED['system_prompt']}\nRefund nothing for a change of mind until the item is back.",
}
TRACKER_REVISED = {"system_prompt": "You follow parcels. Check the order once, and say where it stands."}
COPYWRITER_REVISED = {"model": MODEL}

SKILL = {
    "SKILL.md": """---
name: refunds
description: Decide how much to refund. Use it when a customer wants money back.
---

1. Look the order up, and check what has been refunded already.
2. Take the share from rates.md.
3. Tell the customer the amount.
""",
    "rates.md": """| What happened | Refund |
|---|---|
| A part is missing | The part's price |
| It came late | A tenth |
| It came damaged | A quarter |
| It is sent back | All of it |
""",
}

MEMORY = {
    "title": "Desk lamps without a bulb",
    "body": "One batch of desk lamps was packed without its bulb. Refund €6 for it, and don't ask for the lamp back.",
    "tags": ["lamp", "packing"],
}
