"""The Overview, and the checklist of a new tenant."""

import re
from datetime import timedelta
from unittest.mock import patch

from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from handrail_server.runs import bulk
from handrail_server.runs.models import Run
from handrail_server.runs.queries import activity, totals
from handrail_server.tenants.vault import vault_models
from tests.dashboard.pages.people import Person
from tests.support.worker import call


def test_a_new_tenant_is_led_to_its_first_run(api, admin, boss, viewer):
    assert "Add a model" in boss.reads("")
    assert 'aria-description="The viewer role can' in viewer.sees("")
    vault_models.create_model(admin, {"name": "rehearsal", "provider": "scripted"})
    assert re.search("A model .* Done .* Create an agent", boss.reads(""))
    agent = api.agent(model="rehearsal")
    assert re.search("An agent .* Done .* Start a run", boss.reads(""))
    api.send(agent)
    assert "Three steps to your first run" not in boss.reads("")


def test_it_says_what_waits_what_is_stuck_and_what_failed(api, admin, outsider, viewer, ask, model, pass_time):
    oldest = ask("<b>Which</b> colour?")
    ask("Which size?")
    script = [{"steps": [{"error": {"status": 400, "message": "No such thing"}}]}]
    vault_models.create_model(admin, {"name": "broken", "provider": "scripted", "script": script})
    api.reaches(api.send(api.agent("unlucky", model="broken")), "failed")
    api.put("/budget", monthly_usd="0")
    prices = {"input_usd_per_mtok": 1, "output_usd_per_mtok": 1}
    vault_models.create_model(admin, {"name": "dear", "provider": "scripted", **prices})
    stuck = api.reaches(api.send(api.agent("spender", model="dear")), "blocked")

    page, text = viewer.sees(""), viewer.reads("")
    assert "Waiting on others 2 Oldest just now Running 0 0 queued, 1 blocked Failed 1" in text
    assert "Workers 1 Hosted worker is up" in text
    assert "Unpriced of $0.00 3 unpriced calls" in text
    assert text.index("<b>Which</b> colour?") < text.index("Which size?")
    assert f"spender #{stuck['id']} just now {stuck['blocked_on']}" in text
    assert "No such thing" in text
    assert f'inbox/{oldest["id"]}"' in page
    assert "Which" not in Person(outsider, "viewer").reads("")

    pass_time(25 * 3600)
    assert "Failed 0 In the last 24 hours" in viewer.reads("")


def test_runs_are_counted_in_their_hours_with_no_more_queries(api, admin, outsider, viewer, ask, monkeypatch):
    first = Run.objects.get(id=ask()["run_id"])
    now = timezone.now()
    Run.objects.filter(id=first.id).update(inserted_at=now - timedelta(hours=30))

    def add(hours_ago, state, tenant=admin.tenant):
        first.id, first.tenant, first.state = None, tenant, state
        first.inserted_at = first.ended_at = now - timedelta(hours=hours_ago)
        first.save()
        return first.id

    def queries():
        with CaptureQueriesContext(connection) as captured:
            viewer.sees("")
        return len(captured)

    add(24, "failed")
    add(5, "failed")
    viewer.sees("")  # The first view also fills caches.
    few = queries()
    add(5, "failed", outsider.tenant)
    last = add(5, "completed")
    for _ in range(5):
        add(2, "completed")
    monkeypatch.setattr(activity, "MAX_RUNS_PER_HOUR", 3)
    counted = [(hour.start.hour, hour.started, hour.failed) for hour in activity.last_hours(admin.tenant)]
    assert [each for each in counted if each[1]] == [((now.hour - 5) % 24, 2, 1), ((now.hour - 2) % 24, 4, 0)]
    assert "3+ started, 0 failed" in viewer.reads("")
    assert f'before={last + 1}"' in viewer.sees("")
    assert queries() == few


def test_only_what_a_member_can_decide_waits_on_them(api, model, ask, boss, operator, viewer):
    ask("Which colour?")
    api.send(api.agent("capped"), limits={"max_requests": 0, "on_limit": "ask"})
    rule = {"tool": "list_agents", "verdict": "ask", "approvers": [operator.email]}
    api.send(api.agent("careful", policy={"rules": [rule]}))
    model.calls(call("list_agents"))
    api.open_asks(3)
    for person, own, other in [(boss, "capped", "careful"), (operator, "careful", "capped")]:
        text = person.reads("")
        assert "Waiting on you 2 Oldest just now · 1 for others" in text
        assert own in text
        assert other not in text
    assert "Waiting on others 3" in viewer.reads("")


def test_more_asks_under_one_total_make_no_more_queries(api, model, operator):
    total = {"within": 3600, "over": 0}
    rule = {"tool": "list_agents", "verdict": "ask", "approvals": 2, "total": total}
    agent = api.agent(policy={"rules": [rule]})

    def queries_with(count):
        api.send(agent)
        model.calls(call("list_agents"))
        api.open_asks(count)
        assert f"Waiting on you {count}" in operator.reads("")  # The first view also fills caches.
        with CaptureQueriesContext(connection) as captured, patch.object(totals, "bulk", wraps=bulk) as raw:
            operator.sees("")
        return len(captured) + raw.query.call_count

    assert queries_with(1) == queries_with(2) == queries_with(3)
