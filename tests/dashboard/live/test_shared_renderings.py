"""Open pages share a rendering, but never a token or anyone's personal data."""

import asyncio
import contextlib
import math
import time

import pytest
from django.contrib.sessions.models import Session
from django.utils import timezone

from handrail_server.dashboard.live.page_reader import PageReader, Viewer
from handrail_server.tenants.base.errors import RequestError
from handrail_server.tenants.models import Member, User
from tests.dashboard.pages.people import Person
from tests.support.worker import call


class Tab:
    def __init__(self, person, path):
        self.reader = PageReader(Viewer(person.session, f"<token-{person.session}>", person.url(path)))

    def read(self, since=-math.inf):
        """Unless told otherwise it takes any rendering that it can get."""
        rendering = asyncio.run(self.reader.read(since)).rendering
        self.began, self.html = rendering.began, "".join(rendering.fragments.values())
        return self


@pytest.fixture
def opened():
    with contextlib.ExitStack() as stack:

        def opening(person, path):
            tab = Tab(person, path)
            stack.callback(tab.reader.close)
            return tab.read()

        yield opening


def test_members_of_one_role_share_a_rendering_and_keep_their_tokens(opened, ask, admin, operator, viewer, outsider):
    path, colleague = f"inbox/{ask()['id']}", Person(admin, "operator")
    first, second, third = (opened(person, path) for person in (operator, colleague, viewer))
    assert first.began == second.began != third.began
    assert f"&lt;token-{operator.session}&gt;" in first.html
    assert second.html == first.html.replace(operator.session, colleague.session)
    assert ["viewer role can" in tab.html for tab in (first, third)] == [False, True]
    with pytest.raises(RequestError):
        opened(Person(outsider, "operator"), operator.url(path))

    ask("Anything else?")
    now = time.monotonic()
    assert first.read(now).began == second.read(now).began > now
    assert "Anything else?" in second.html


def test_what_depends_on_who_is_looking_is_drawn_for_each(opened, api, model, admin, operator, boss):
    rule = {"tool": "list_agents", "verdict": "ask", "approvers": [operator.email]}
    run_id = api.send(api.agent(policy={"rules": [rule]}))
    model.calls(call("list_agents"))
    approve, colleague = 'value="approve"', Person(admin, "operator")
    for path, own in [(f"inbox/{api.open_asks()[0]['id']}", approve), (f"runs/{run_id}", approve), ("", "Oldest")]:
        assert [own in opened(person, path).html for person in (operator, colleague, operator)] == [True, False, True]

    other_boss = Person(admin, "admin")
    for person in (boss, other_boss):
        assert f'{person.email}</strong><span class="tag">You' in opened(person, "settings/members").html

    User.objects.filter(email=boss.email).update(is_owner=True)
    opened(boss, "settings/installation/keys")
    with pytest.raises(RequestError):
        opened(other_boss, "settings/installation/keys")


@pytest.mark.parametrize("loss", ["expiry", "password", "membership"])
def test_access_that_ends_without_a_hint_is_noticed_at_the_next_reading(opened, admin, viewer, loss):
    staying, leaving = opened(Person(admin, "viewer"), "inbox"), opened(viewer, "inbox").read().read()
    match loss:
        case "expiry":
            Session.objects.filter(pk=viewer.session).update(expire_date=timezone.now())
        case "password":
            User.objects.filter(email=viewer.email).update(password="another")
        case "membership":
            Member.objects.filter(id=viewer.member.id).delete()
    with pytest.raises(RequestError):
        leaving.read()
    assert "Nothing needs you" in staying.read().html
