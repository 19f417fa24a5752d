"""The script that the demo's models play. An agent plays the first scene that matches its name and its message."""

from typing import Any

Json = dict[str, Any]


def _scene(agent: str, when: str | None, *steps: Json) -> Json:
    return {"agent": agent, "when": when, "steps": list(steps)}


def _say(text: str, *calls: Json, delay: float = 0.1) -> Json:
    return {"say": text, "calls": list(calls), "delay": delay}


def _call(name: str, /, **arguments: Any) -> Json:
    return {"name": name, "arguments": arguments}


def _launch(agent: str, message: str) -> Json:
    return _call("launch_agent", agent_name=agent, message=message)


def _look_up(order: str) -> Json:
    return _say(f"I'll look at order {order}.", _call("look_up_order", order_id=order))


def _refund(order: str, cents: int, reason: str) -> Json:
    return _call("refund", order_id=order, cents=cents, reason=reason)


_VENUES = """Three venues fit:

| Venue | Seats | Per day |
|---|---|---|
| Riverside loft | 16 | €640 |
| Garden studio | 12 | €480 |
| Old library | 30 | €900 |

The **garden studio** is the best value."""

_QUESTION = _call(
    "ask_human",
    question="The garden studio is free on two sets of dates. Which shall I reserve?",
    choices=["14 and 15 May", "21 and 22 May"],
)

_OFFSITE = [
    _scene(
        "planner",
        None,
        _say(
            "I'll have the venues compared while the booking is prepared.",
            _launch("researcher", "Compare venues for this request: {input}"),
            _launch("booker", "Reserve a venue for this request: {input}"),
            delay=0.6,
        ),
        _say("The plan is ready.\n\n{result}", delay=1.2),
    ),
    _scene("researcher", None, _say(_VENUES, delay=1.5)),
    _scene(
        "booker",
        None,
        _say("The date is a person's decision, so I'll ask.", _QUESTION, delay=0.6),
        _say("I reserved the garden studio for **{result}**.", delay=0.8),
    ),
]

_NOTE = _call(
    "memory_write",
    title="Office chairs arrive late",
    body="Order A-1004, an office chair, came three weeks late. Warn customers who order one.",
    tags=["chair", "delivery"],
)

_SUPPORT = [
    _scene(
        "support",
        "A-1001",
        _say("I'll see what we know.", _call("memory_recall", query="desk lamp bulb"), _call("skill", name="refunds")),
        _look_up("A-1001"),
        _say("This is a known fault, so I'll refund the bulb.", _refund("A-1001", 600, "The bulb was missing.")),
        _say("I'm sorry about the bulb. {result}"),
    ),
    _scene(
        "support",
        "A-1004",
        _look_up("A-1004"),
        _say("Three weeks is long, so I'll refund half.", _refund("A-1004", 19_000, "It came three weeks late.")),
        _say("Other chairs may be late too, so I'll keep a note.", _NOTE),
        _say("I'm sorry for the wait. Part of the price is on its way back to you."),
    ),
    _scene(
        "support",
        "A-1005",
        _look_up("A-1005"),
        _say("I'll refund it in full.", _refund("A-1005", 21_000, "The customer dislikes the colour.")),
        _say("Please send the bookshelf back first. We'll refund it as soon as it arrives."),
    ),
    _scene(
        "support",
        "A-1006",
        _look_up("A-1006"),
        _say("I'll refund it in full.", _refund("A-1006", 129_000, "It doesn't fit the room.")),
        _say("That is more than I may refund. I'll try the bookkeeper.", _launch("bookkeeper", "Refund order A-1006.")),
        _say("I can't refund an order of this size. Please write to the shop, and a person will arrange it."),
    ),
    _scene(
        "support",
        "A-1008, is overdue",
        _say("I'll refund the express delivery.", _refund("A-1008", 4000, "It is overdue."), delay=0),
        _say("And the assembly, which is cancelled.", _refund("A-1008", 7000, "No assembly."), delay=0),
        _say("I'm sorry for the wait. {result}"),
    ),
    _scene(
        "support",
        None,
        _look_up("A-1002"),
        _say("It arrived damaged, so I'll refund a quarter.", _refund("A-1002", 16_000, "The top is scratched.")),
        _say("{result}", delay=0.6),
    ),
]

_CHECK_AGAIN = _say("It isn't delivered yet, so I'll check again.", _call("look_up_order", order_id="A-1003"), delay=0)

_PARCELS = [
    _scene("tracker", "Where is my cable tray", _look_up("A-1003"), *[_CHECK_AGAIN] * 5),
    _scene("tracker", "A-1007", _look_up("A-1007"), _say("The monitor arm, order A-1007, is on its way.")),
    _scene("tracker", "A-1008", _look_up("A-1008"), _say("The filing cabinet, order A-1008, is being packed.")),
    _scene("tracker", None, _look_up("A-1003"), _say("The cable tray, order A-1003, is on its way.")),
]


def _suppliers(near: int, far: int) -> Json:
    rows = f"| Local workshop | €{near} | 5 days |\n| Wholesaler | €{far} | 3 weeks |"
    return _say(f"| Supplier | Each | Delivery |\n|---|---|---|\n{rows}", delay=0.3)


_REVIEW = [
    _scene(
        "manager",
        None,
        _say(
            "I'll ask the warehouse and the bookkeeper.",
            _launch("warehouse", "Report on the open deliveries and the stock."),
            _launch("bookkeeper", "Check this week's orders."),
        ),
        _say("## The week\n\n{result}", delay=0.3),
    ),
    _scene(
        "warehouse",
        None,
        _say("I'll see what is open.", _call("list_orders")),
        _say(
            "Three orders are open, and desks and chairs are selling.",
            *(_launch("tracker", f"Track order {order}.") for order in ("A-1003", "A-1007", "A-1008")),
            _launch("buyer", "Restock desks and chairs."),
        ),
        _say("{result}\n"),
    ),
    _scene(
        "buyer",
        None,
        _say("I'll see what has sold.", _call("list_orders")),
        _say(
            "I'll have the suppliers compared.",
            _launch("researcher", "Compare suppliers of desks."),
            _launch("researcher", "Compare suppliers of chairs."),
        ),
        _say("Buy desks from the wholesaler, and chairs from the local workshop, which is much quicker."),
    ),
    _scene("researcher", "suppliers of desks", _suppliers(410, 330)),
    _scene("researcher", "suppliers of chairs", _suppliers(215, 205)),
    _scene(
        "bookkeeper",
        None,
        _say("I'll list the orders, and then check each.", _call("list_orders")),
        *(_look_up(f"A-{number}") for number in range(1001, 1009)),
        _say("All eight orders are paid, and no refund is larger than its order."),
    ),
]


def _delivery_question(order: str, answer: str) -> Json:
    look_up = _look_up(order) | {"delay": 0}
    return _scene("support", f"{order}, left the warehouse", look_up, _say(answer, delay=0))


# These have no delays, so that two weeks of them take seconds.
_ROUTINE = [
    _delivery_question("A-1007", "Yes, your monitor arm is on its way."),
    _delivery_question("A-1008", "Not yet. Your filing cabinet is being packed."),
    _scene(
        "warehouse",
        "daily count",
        _say("I'll list the orders.", _call("list_orders"), delay=0),
        _say("Three of the eight orders are open.", delay=0),
    ),
]

_NEWSLETTER = "## New this month\n\nThe standing desk now comes in oak, and every desk ships with a cable tray."
_COPYWRITER = _scene("copywriter", None, _say(_NEWSLETTER, delay=0.3))

SCRIPT = [*_ROUTINE, *_SUPPORT, *_PARCELS, *_REVIEW, *_OFFSITE, _COPYWRITER]

OUTAGE = _scene("copywriter", None, {"error": {"status": 503, "message": "The model is overloaded. Try again later."}})


def _revised(when: str | None, steps: dict[int, Json]) -> Json:
    """A scene of the support agent, with other replies at these steps."""
    scene = next(each for each in _SUPPORT if each["when"] == when)
    return scene | {"steps": [steps.get(number, step) for number, step in enumerate(scene["steps"], 1)]}


# The cheaper model, which the demo's eval tries. It avoids two mistakes that people corrected, and makes a new one.
CHEAPER_SCENES = [
    *_ROUTINE,
    _revised("A-1004", {2: _say("A late delivery is a tenth.", _refund("A-1004", 3800, "The delivery was late."))}),
    _revised("A-1005", {2: _say("Please send the bookshelf back, and we'll refund it when it arrives.")}),
    *_SUPPORT[:-1],
    _revised(None, {2: _say("It is damaged, so I'll refund all of it.", _refund("A-1002", 64_000, "Damaged."))}),
]
