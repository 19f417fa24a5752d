"""A live run's state, when its open calls wait on different things."""

from handrail_server.runs.models import Conversation, Task
from tests.runs.family import launch
from tests.support.worker import call, tool

PART = "Your part"


def test_the_state_is_that_of_the_call_which_is_nearest_to_moving(api, family, connect, pass_time):
    shop = connect(tools=[tool("look")])

    def seen():
        run = family.child()
        return run["state"], run["status"]

    family.start({"retry": {"initial_delay": 30, "jitter": False}}).does("Lead", launch())
    family.model.fail(family.next(PART), "Overloaded", http_status=529)
    assert seen() == ("retrying", "running")
    pass_time(30)

    asks = call("ask_human", question="Mine?"), call("ask_parent", question="Which year?")
    family.does(PART, call("look"), call("wait", seconds=60), launch("Grandchild"), *asks)
    assert seen() == ("running", "running")
    shop.returns(shop.tool_task(), "Seen")
    assert seen() == ("sleeping", "running")
    pass_time(60)
    assert api.reaches(family.child()["id"], "awaiting_children")["status"] == "running"

    family.does("Grandchild", call("ask_human", question="Theirs?"))
    mine, theirs = api.open_asks(2)
    assert seen() == ("waiting", "waiting")
    api.post(f"/asks/{mine['id']}/answer", answer="Yes")
    assert seen() == ("deferred", "waiting")
    api.post(f"/asks/{theirs['id']}/answer", answer="Yes")
    family.does("Grandchild", says="Done.")
    assert seen() == ("awaiting_parent", "running")

    api.post(f"/runs/{family.child()['id']}/reply", answer="1999")
    family.next(PART)
    api.post(f"/runs/{family.child()['id']}/cancel")
    assert seen() == ("cancelling", "running")


def test_a_tree_that_waits_for_a_person_has_no_task_and_no_timer(admin, family):
    family.start().does("Lead", launch())
    family.does(PART, call("ask_human", question="Well?"))

    assert not Task.objects.filter(run_id__in=[family.root, family.child()["id"]]).exists()
    assert [each.wake_at for each in Conversation.objects.filter(tenant=admin.tenant)] == [None, None]
