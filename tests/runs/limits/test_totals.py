"""A rule's `total` adds up the calls that were let out, in all runs that the policy binds."""

import pytest

from handrail_server.integrations.retention.pruning import sweep
from handrail_server.runs.models import RunningTotal
from tests.runs.family import launch, results
from tests.support.worker import call, tool

DAY = 86_400
PAY = tool("pay", side_effect=True)


def rule(verdict="ask", name="pay", **total):
    total = {"of": "amount", "per": ["vendor"], "within": DAY, "over": 1000} | total
    return {"tool": name, "verdict": verdict, "total": total}


def pay(amount, vendor="acme"):
    return call("pay", amount=amount, vendor=vendor)


class Office:
    """Runs payments, each in a run of its own."""

    def __init__(self, api, model, bank):
        self.api, self.model, self.bank = api, model, bank

    def hire(self, *rules, name="helper", **definition):
        self.agent = self.api.agent(name, policy={"rules": rules}, **definition)

    def starts(self, *calls, **message):
        run_id = self.api.send(self.agent, **message)
        self.model.calls(*calls)
        return run_id

    def pays(self, amount, vendor="acme", **message):
        """Whether the payment went out at once. If it waits for approval, it is denied."""
        run_id = self.starts(pay(amount, vendor), **message)
        if asks := self.api.get("/asks", status="open"):
            self.reason = asks[0]["reason"]
            self.api.post(f"/asks/{asks[0]['id']}/deny")
        if went_out := not self.api.events(run_id, "tool_call_denied"):
            self.bank.returns(self.bank.tool_task(), "Paid")
        self.model.finishes()
        return went_out

    def has_room_for_exactly(self, amount):
        return not self.pays(amount + 0.01) and self.pays(amount)


@pytest.fixture
def office(api, model, connect):
    return Office(api, model, connect(tools=[PAY]))


def test_small_payments_add_up_across_runs_and_the_ask_says_where_the_total_stands(office):
    office.hire(rule(over=2000))
    assert [office.pays(999) for _ in range(3)] == [True, True, False]
    assert office.reason == (
        "rule 1 of the policy of agent:helper (the total of amount for this vendor in the last day stands at 1,998, "
        "and this call would make it 2,997, which is over 2,000)"
    )
    assert office.pays(999, "other")
    assert office.has_room_for_exactly(2)


def test_the_reason_has_the_total_even_if_another_rule_asks_first(office):
    office.hire({"tool": "pay", "verdict": "ask"}, rule())
    assert not office.pays(1001)
    assert "and rule 2 of the policy of agent:helper (the total of amount" in office.reason


def test_the_calls_of_one_turn_count_each_other(api, office):
    office.hire(rule("deny", over="0.3"), side_effects="parallel")
    run_id = office.starts(pay(0.1), pay(0.2), pay(0.01), pay(0.3, "other"))
    assert [office.bank.tool_task()["input"]["amount"] for _ in range(3)].count(0.01) == 0
    assert len(api.events(run_id, "tool_call_denied")) == 1


def test_amounts_leave_the_window_one_by_one_and_empty_totals_are_pruned(admin, office, pass_time):
    office.hire(rule())
    assert office.pays(600)
    pass_time(DAY / 2)
    assert office.pays(400)
    assert not office.pays(1)
    pass_time(DAY / 2)
    list(sweep())
    assert office.has_room_for_exactly(600)
    pass_time(2 * DAY)
    list(sweep())
    assert not RunningTotal.objects.filter(tenant_id=admin.tenant.id).exists()


def test_an_approved_call_counts_at_its_edited_amount(api, office):
    office.hire(rule())
    office.starts(pay(5000))
    api.post(f"/asks/{api.open_asks()[0]['id']}/approve", arguments={"amount": 700, "vendor": "acme"})
    office.bank.returns(office.bank.tool_task(), "Paid")
    office.model.finishes()
    assert office.has_room_for_exactly(300)


def test_approved_calls_use_up_a_total_that_denies_and_it_is_checked_again_at_the_approval(api, office):
    office.hire({"tool": "pay", "verdict": "ask"}, rule("deny"))
    office.starts(pay(600)), office.starts(pay(600))
    for ask in api.open_asks(2):
        api.post(f"/asks/{ask['id']}/approve")
    assert "was denied by policy" in office.model.finishes()[0]
    office.bank.tool_task()
    assert office.bank.unread() == []


@pytest.mark.parametrize("amount", [-900, None, True, "1,000"])
def test_an_unreadable_amount_asks_and_makes_no_room_if_it_is_approved(api, office, amount):
    office.hire(rule())
    assert office.pays(900)
    office.starts(pay(amount))
    (ask,) = api.open_asks()
    assert "can't be checked against the total" in ask["reason"]
    api.post(f"/asks/{ask['id']}/approve")
    office.bank.returns(office.bank.tool_task(), "Paid")
    office.model.finishes()
    assert office.has_room_for_exactly(100)


def test_each_user_has_a_total_and_the_ledger_names_nobody(admin, office):
    office.hire(rule(per=["@user", "vendor"]))
    assert [office.pays(600, user=user) for user in ("ann", "bob", "ann", None)] == [True, True, False, False]
    assert "the run has no user" in office.reason
    stored = list(RunningTotal.objects.filter(tenant_id=admin.tenant.id).values_list("id", "entries"))
    assert len(stored) == 2
    assert not [name for name in ("ann", "bob", "acme") if name in str(stored)]


def test_rules_that_count_the_same_calls_count_each_once(office):
    office.hire(rule(), rule("deny", over=5000), rule(within=7 * DAY, over=1500))
    assert office.pays(600)
    assert office.has_room_for_exactly(400)


def test_only_calls_that_meet_the_conditions_count_and_only_since_the_rule_was_saved(api, office):
    office.hire()
    assert office.pays(90)
    small = {**rule(over=100), "when": [{"arg": "amount", "op": "<", "value": 200}]}
    api.put(f"/agents/{office.agent}", policy={"rules": [small]})
    assert office.pays(5000)
    assert office.has_room_for_exactly(100)


def test_editing_renaming_and_deleting_reset_nothing(api, office):
    office.hire(rule())
    assert office.pays(900, conversation_key="k")
    rules = [{"tool": "other", "verdict": "deny"}, rule("deny", over=1200)]
    api.put(f"/agents/{office.agent}", name="renamed", policy={"rules": rules})
    api.post("/apply", agents=[{"name": "renamed", "model": "by-hand", "max_steps": 9, "policy": {"rules": rules}}])
    assert api.http.delete(f"/agents/{office.agent}/conversations/k").is_success
    assert office.has_room_for_exactly(300)


def test_the_tenants_rule_adds_up_all_agents_and_an_agents_rule_only_its_own(api, office):
    api.put("/policy", rules=[rule(over=1500)])
    office.hire(rule())
    assert office.pays(900)
    office.hire(rule(), name="second")
    assert office.has_room_for_exactly(600)


def test_a_parents_total_binds_its_children(family, office):
    family.start(policy={"rules": [rule("deny")]}).does("Lead", pay(600), launch("One"))
    family.does("One", pay(600))
    assert "was denied by policy" in results(family.next("One"))[0]


def test_calls_of_a_built_in_tool_count_unless_it_refuses_them(api, office):
    office.hire(rule("deny", "launch_agent", of=None, per=[], over=1))
    api.agent("child")
    names = ("nobody", "child", "child")
    run_id = office.starts(*(call("launch_agent", agent_name=name, message="Go") for name in names))
    assert [len(api.events(run_id, type)) for type in ("subagent_launched", "tool_call_denied")] == [1, 1]


@pytest.mark.parametrize("force", [False, True])
def test_a_call_that_is_cancelled_in_the_queue_gives_its_share_back(api, model, connect, force):
    connect(tools=[PAY]).send("phx_leave", {})
    office = Office(api, model, None)
    office.hire(rule())
    run_id = office.starts(pay(900))
    assert not office.pays(200)
    api.post(f"/runs/{run_id}/cancel", force=force)
    office.bank = connect(tools=[PAY])
    assert office.has_room_for_exactly(1000)


def test_a_queued_call_that_a_new_rule_denies_gives_its_share_back(api, model, connect):
    connect(tools=[PAY]).send("phx_leave", {})
    office = Office(api, model, None)
    office.hire(rule())
    office.starts(pay(900)), office.starts(pay(100))
    banned = {"tool": "pay", "verdict": "deny", "when": [{"arg": "amount", "op": "==", "value": 900}]}
    api.put(f"/agents/{office.agent}", policy={"rules": [rule(), banned]})
    office.bank = connect(tools=[PAY])
    assert "was denied by policy" in model.finishes()[0]
    office.bank.returns(office.bank.tool_task(), "Paid")
    model.finishes()
    api.put(f"/agents/{office.agent}", policy={"rules": [rule()]})
    assert office.has_room_for_exactly(900)


def test_a_call_whose_tool_demands_approval_counts_only_once_it_is_approved(api, office):
    office.hire(rule("deny"))
    run_id = office.starts(pay(600))
    office.bank.result(office.bank.tool_task(), status="approval_required", reason="New vendor")
    assert len(api.events(run_id, "shares_returned")) == 1
    api.post(f"/asks/{api.open_asks()[0]['id']}/approve")
    office.bank.returns(office.bank.tool_task(), "Paid")
    office.model.finishes()
    assert office.has_room_for_exactly(400)


@pytest.mark.parametrize("fate", ["error", "cancel", "deny", "approve"])
def test_a_call_that_may_have_run_keeps_its_share_and_counts_once(api, office, fate):
    office.hire(rule())
    run_id, task = office.starts(pay(600)), office.bank.tool_task()
    if fate == "cancel":
        api.post(f"/runs/{run_id}/cancel", force=True)
        office.bank.push("cancel")
    else:
        office.bank.fail(task, "No answer", may_have_run=fate != "error")
        if fate != "error":
            api.post(f"/asks/{api.open_asks()[0]['id']}/{fate}")
        if fate == "approve":
            office.bank.returns(office.bank.tool_task(), "Paid")
        office.model.finishes()
    assert office.has_room_for_exactly(400)


def test_other_calls_read_and_store_nothing(admin, api, office):
    office.hire(rule(name="wire"))
    run_id = office.starts(pay(5000))
    assert "shares_counted" not in api.events(run_id)
    assert not RunningTotal.objects.filter(tenant_id=admin.tenant.id).exists()


def test_calls_that_gather_while_no_worker_is_there_do_not_pass_the_total_together(api, model, connect, pass_time):
    connect(tools=[PAY]).send("phx_leave", {})
    office = Office(api, model, None)
    office.hire(rule())
    monday = office.starts(pay(900))
    api.reaches(monday, "blocked")
    pass_time(DAY)
    api.reaches(office.starts(pay(800)), "blocked")
    bank = connect(tools=[PAY])
    assert bank.tool_task()["input"]["amount"] == 800
    assert ([ask["run_id"] for ask in api.open_asks()], bank.unread()) == ([monday], [])
