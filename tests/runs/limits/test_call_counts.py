"""`after_calls` counts every call that its policy applies to, in any conversation of the tree."""

import pytest

from tests.runs.family import background, launch, results
from tests.support.worker import call, tool

ONCE = [{"tool": "refund", "verdict": "deny", "after_calls": 1}]
NAMES = ("One", "Two", "Three")


@pytest.fixture
def shop(connect):
    return connect(tools=[tool("refund", side_effect=True)])


def is_denied(task):
    return "was denied by policy" in results(task)[0]


@pytest.mark.parametrize("whose", ["tenant", "lead", "child"])
def test_three_children_get_one_refund_between_them(api, family, shop, whose):
    if whose == "tenant":
        api.put("/policy", rules=ONCE)
    policy = {"policy": {"rules": ONCE}}
    family.start(child=policy if whose == "child" else None, **(policy if whose == "lead" else {}))
    family.does("Lead", *map(launch, NAMES))
    for name in NAMES:
        family.does(name, call("refund"))

    shop.returns(shop.tool_task(), "Refunded")
    assert [is_denied(family.next(name)) for name in NAMES] == [False, True, True]
    assert shop.unread() == []


def test_the_count_outlasts_the_child_the_run_and_a_fork(api, family, shop):
    family.start(policy={"rules": ONCE}).does("Lead", launch("One"))
    family.does("One", launch("Below"))
    family.does("Below", call("refund"))
    shop.returns(shop.tool_task(), "Refunded")
    for name in ("Below", "One", "Lead"):
        family.does(name, says="Done.")

    api.send(family.agent, "Again", conversation_key="k")
    family.does("Lead", call("refund"))
    assert is_denied(family.does("Lead", says="Done."))

    api.post(f"/runs/{family.root}/fork", step=1)
    family.does("Lead", call("refund"))
    assert is_denied(family.next("Lead"))


def test_the_calls_of_a_child_that_ends_with_its_parent_still_count(api, family, shop):
    family.start(policy={"rules": ONCE}).does("Lead", background("One"), call("ask_human", question="Well?"))
    family.does("One", call("refund"))
    shop.tool_task()
    api.post(f"/runs/{family.root}/cancel", force=True)

    api.send(family.agent, "Again", conversation_key="k")
    family.does("Lead", call("refund"))
    assert is_denied(family.next("Lead"))


def test_a_continued_childs_calls_count_once(family, shop):
    family.start(policy={"rules": [{**ONCE[0], "after_calls": 3}]}).does("Lead", launch("One"))
    for _ in range(3):
        family.does("One", call("refund"))
        shop.returns(shop.tool_task(), "Refunded")
        family.does("One", says="Done.")
        family.does("Lead", launch("More", child_id=family.id("One")))
    family.does("One", call("refund"))
    assert is_denied(family.next("One"))


def test_a_childs_own_rule_does_not_count_its_parents_calls(family, shop):
    family.start(child={"policy": {"rules": ONCE}}).does("Lead", call("refund"), launch("One"))
    shop.returns(shop.tool_task(), "Refunded")
    family.does("One", call("refund"))
    shop.returns(shop.tool_task(), "Refunded too")
    assert results(family.next("One")) == ["Refunded too"]


def test_the_approvers_of_a_rule_that_a_siblings_call_tripped_are_shown(api, family, shop):
    rule = {"tool": "refund", "verdict": "ask", "after_calls": 1, "approvers": ["admin"]}
    family.start(policy={"rules": [rule]}).does("Lead", launch("One"), launch("Two"))
    family.does("One", call("refund"))
    family.does("Two", call("refund"))
    assert api.open_asks()[0]["approvers"] == [["admin"]]


def test_what_if_counts_across_children_too(api, family, shop):
    family.start().does("Lead", *map(launch, NAMES))
    for name in NAMES:
        family.does(name, call("refund"))

    (difference,) = api.post("/policy/what-if", agent="lead", policy={"rules": ONCE})["differences"]
    assert (difference["after"], difference["calls"]) == ("deny", 2)
    assert family.child("One")["id"] not in difference["run_ids"]
