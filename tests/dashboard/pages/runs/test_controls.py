"""Every control that a run's page offers works, whatever state the run is in."""

import itertools
import re

import pytest

from tests.dashboard.pages.people import OpenForm, page_text
from tests.runs.family import Family, launch
from tests.support.worker import call

_numbers = itertools.count()


class Scene:
    """A new agent with one run. Each method brings a run into one state, and returns its id."""

    def __init__(self, api, connect):
        self.api, self.name = api, f"agent-{next(_numbers)}"
        self.family = Family(api, connect(capabilities=["llm"], models=[self.name]))
        rules = [{"tool": "wait", "verdict": "ask", "when": [{"arg": "seconds", "op": "==", "value": 1}]}]
        self.agent = api.agent(self.name, model=self.name, policy={"rules": rules})
        self.run = api.send(self.agent, self.name, conversation_key="k")

    def does(self, *calls, says=""):
        self.family.does(self.name, *calls, says=says)
        return self.run

    def running(self):
        return self.does(call("list_agents"))

    def sleeping(self):
        return self.does(call("wait", seconds=600))

    def asking(self):
        return self.does(call("ask_human", question="May I?"))

    def awaiting_approval(self):
        return self.does(call("wait", seconds=1))

    def completed(self):
        return self.does(says="Done")

    def failed(self):
        self.family.model.fail(self.family.next(self.name), "Bad key", error_type="http", http_status=401)
        return self.run

    def retried(self):
        self.api.post(f"/runs/{self.failed()}/retry")
        return self.run

    def cancelling(self):
        return self.api.post(f"/runs/{self.run}/cancel")["run_id"]

    def cancelled(self):
        return self.api.post(f"/runs/{self.asking()}/cancel")["run_id"]

    def queued(self):
        return self.api.send(self.agent, "Next", conversation_key="k", if_busy="queue")

    def cancelled_while_queued(self):
        return self.api.post(f"/runs/{self.queued()}/cancel")["run_id"]

    def cancelled_while_queued_and_now_idle(self):
        id = self.cancelled_while_queued()
        self.completed()
        return id

    def child_asking_its_parent(self):
        self.does(launch(task := "Help", agent_name=self.name))
        return self.family.does(task, call("ask_parent", question="Which year?"))["run_id"]

    def child_completed(self):
        self.does(launch(task := "Help", agent_name=self.name))
        return self.family.does(task, says="Done")["run_id"]


STATES = [name for name in vars(Scene) if name != "does" and not name.startswith("_")]


def buttons_on(person, path, html):
    """The label of each enabled button that posts a form, with that form and the button's own value."""
    page = html.partition("<main")[2].partition("</main>")[0]
    for form in re.findall(r"<form [^>]*data-form=.*?</form>", page, re.DOTALL):
        opened = OpenForm(person, path, re.search(r'data-form="(.*?)"', form)[1], form)
        for attributes, label in re.findall(r"<button([^>]*)>(.*?)</button>", form, re.DOTALL):
            # Review needs an edit first, and decides nothing. The thumbs don't act on the run.
            if not re.search(r'type="button"|disabled|formmethod|hidden|aria-pressed|value="review"', attributes):
                yield page_text(label), opened, dict(re.findall(r'name="(\w+)" value="(\w*)"', attributes))


def offered(person, path):
    """The buttons of a run's page, and of each fork page that it links to."""
    html = person.sees(path)
    yield from buttons_on(person, path, html)
    for url in re.findall(r'href="([^"]*/fork[^"]*)"', html):
        (fork,) = buttons_on(person, url, person.sees(url))
        yield fork


@pytest.mark.parametrize("is_removed", [False, True], ids=["agent", "removed agent"])
@pytest.mark.parametrize("state", STATES)
def test_every_offered_control_is_accepted(api, connect, boss, state, is_removed):
    def buttons_of_a_new_run():
        scene = Scene(api, connect)
        path = f"runs/{getattr(scene, state)()}"
        if is_removed:
            api.delete(f"/agents/{scene.agent}")
        return offered(boss, path)

    buttons = list(buttons_of_a_new_run())
    for position in range(len(buttons)):  # A press changes the run, so each further button needs a new one.
        label, form, pressed = next(itertools.islice(buttons_of_a_new_run() if position else buttons, position, None))
        typed = {name: "Go on" for name in ("message", "answer", "text") if name in form.values}
        sent = {name: value for name, value in (form.values | typed | pressed).items() if value is not False}
        response = boss.client.post(boss.url(form.action), sent)
        assert response.status_code < 400, f"{label}: {page_text(response.text)}"
        assert "Handrail-Failed" not in response, label
    assert buttons or state in ("child_completed", "cancelled_while_queued")


def test_the_page_says_why_a_control_is_missing(api, connect, operator):
    scene = Scene(api, connect)
    path = f"runs/{scene.cancelled_while_queued()}"
    assert f"The conversation is busy with run #{scene.run}." in operator.reads(path)
    assert "has not started, so it has no history" in operator.reads(f"{path}/fork")
    api.delete(f"/agents/{scene.agent}")
    assert "was removed, so this run can't be steered or resumed" in operator.reads(f"runs/{scene.run}")
    assert "was removed, and takes no new work" in operator.reads(f"runs/{scene.run}/fork")


def test_a_run_whose_agent_has_lost_its_model_offers_no_new_run(api, connect, operator):
    scene = Scene(api, connect)
    path = f"runs/{scene.failed()}"
    labels = [label for label, *_ in offered(operator, path)]
    pauses = [f"Pause {api.get(f'/agents/{scene.agent}')['name']}", "Pause everything"]
    assert labels == [*pauses, "Retry", "Delete the conversation", "Send", "Attach", "Fork"]
    api.put(f"/agents/{scene.agent}", model=None)
    assert [label for label, *_ in offered(operator, path)] == [*pauses, "Delete the conversation"]
    assert "has no model" in operator.reads(path)
