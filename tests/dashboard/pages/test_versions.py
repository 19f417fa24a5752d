"""Comparing an agent's versions, and restoring one."""

from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import connection
from django.db.models import F
from django.test.utils import CaptureQueriesContext

from handrail import Client, Conflict
from handrail_server.agents.models import Agent
from handrail_server.runs.models import Ask, Run
from handrail_server.runs.queries import version_stats
from tests.dashboard.pages.people import Person
from tests.runs.family import launch
from tests.runs.test_feedback import finished_run
from tests.support.waiting import until
from tests.support.worker import call, tool

pytestmark = pytest.mark.database


def stats_of(api, agent):
    """Oldest first."""
    until(lambda: not api.get(f"/agents/{agent}/versions")[0]["stats"]["index_behind"])
    return [each["stats"] for each in reversed(api.get(f"/agents/{agent}/versions"))]


def test_each_run_counts_for_the_version_that_it_started_with(admin, api, model, connect):
    connect(tools=[tool("refund", requires_approval=True), tool("wipe")])
    agent = api.agent(
        policy={"rules": [{"tool": "wipe", "when": [{"arg": "count", "op": ">", "value": 1}], "verdict": "deny"}]}
    )
    api.post(f"/runs/{finished_run(api, model, agent)}/feedback", thumb="up")
    spanning = api.send(agent, conversation_key="k")
    model.calls(call("refund"))
    queued = api.send(agent, conversation_key="k", if_busy="queue")
    api.put(f"/agents/{agent}", system_prompt="Be bold.")
    api.post(f"/asks/{api.open_asks()[0]['id']}/deny")
    model.finishes()
    model.calls(call("wipe", count=2))
    model.fail(model.request(), "Bad key", error_type="http", http_status=401)
    api.post(f"/runs/{queued}/feedback", thumb="down")
    api.post(f"/runs/{queued}/retry")
    model.finishes()
    api.post(f"/runs/{api.send(agent)}/cancel", force=True)
    api.send(agent)
    api.reaches(spanning, "completed")

    first, second = stats_of(api, agent)
    expected = {"runs": 2, "finished": 2, "failed": 0, "denied": 1, "denied_by_rule": 0, "waited": 1, "thumbs_up": 1}
    assert first.items() >= (expected | {"spanned_change": 1, "is_sample": False, "mean_cost_usd": None}).items()
    expected = {"runs": 3, "finished": 1, "failed": 1, "denied_by_rule": 1, "live": 1, "cancelled": 1, "thumbs_down": 1}
    assert second.items() >= (expected | {"median_seconds": None}).items()
    page = Person(admin, "viewer").reads(f"agents/{agent}/versions")
    assert "Failed 100% 1 of 1 run" in page
    assert "Denied 50% 1 of 2 runs" in page
    assert "Left out: 1 live run." in page


def test_cost_has_the_children_and_time_leaves_out_waits_for_people(api, model):
    agent = api.agent()
    api.agent("part")
    root = api.send(agent)
    model.calls(launch("Do it", agent_name="part"))
    model.calls(call("ask_human", question="Which?"), call("ask_human", question="When?"))
    for ask in api.open_asks(2):
        api.post(f"/asks/{ask['id']}/answer", answer="Any")
    model.finishes()
    model.finishes()
    api.reaches(root, "completed")
    unpriced = finished_run(api, model, agent)
    start, minute = Run.objects.get(id=root).inserted_at, timedelta(minutes=1)
    Run.objects.filter(root_run_id=root).update(cost=10**9, unpriced_calls=0, ended_at=start + 10 * minute)
    Run.objects.filter(id=unpriced).update(ended_at=F("inserted_at") + minute)
    for index, ask in enumerate(Ask.objects.filter(root_run_id=root)):
        ask.inserted_at, ask.decided_at = start + index * minute, start + (6 + index) * minute
        ask.save()

    with Client(api.url, api.key) as client:
        stats = client.list_versions("helper")[0].stats
    assert (stats.mean_cost_usd, stats.priced, stats.finished) == (Decimal(2), 1, 2)
    assert (stats.median_seconds, stats.median_wait_seconds, stats.waited) == (120, 420, 1)


def test_an_old_version_is_read_from_its_own_latest_runs_with_no_more_queries(admin, api, model, monkeypatch):
    monkeypatch.setattr(version_stats, "MAX_RUNS", 2)
    monkeypatch.setattr(version_stats.indexer, "catch_up", lambda _: True)
    agent, queries = api.agent(), []
    for version, runs in enumerate((3, 1, 0, 3), 1):
        for _ in range(runs):
            finished_run(api, model, agent)
        api.put(f"/agents/{agent}", max_steps=version)
        with CaptureQueriesContext(connection) as captured:
            stats = version_stats.of_versions(admin, Agent.objects.get(id=agent), range(1, version + 1))
        queries.append(len(captured))
    assert [(each.runs, each.is_sample) for each in stats.values()] == [(2, True), (1, False), (0, False), (2, True)]
    assert len(set(queries)) == 1


def test_restoring_makes_a_version_unless_someone_saved_meanwhile(api):
    agent = api.agent(system_prompt="Be kind.")
    api.put(f"/agents/{agent}", system_prompt="Be bold.")
    with Client(api.url, api.key) as client:
        with pytest.raises(Conflict, match="saved version 2 in the meantime"):
            client.restore_version("helper", 1, if_version=1)
        assert client.restore_version("helper", 1, if_version=2) == 3
        assert client.restore_version(agent, 1) == 3
        newest, _, first = client.list_versions(agent)
    assert (newest.definition, newest.changed, first.changed) == (first.definition, ["system_prompt"], [])
    api.post(f"/agents/{agent}/versions/9/restore", 404)


def test_restoring_names_what_is_gone_and_can_be_forced(admin, api):
    agent = api.agent(model="retired", tools=["skill", "refund", "never_there"], skills=["tone"])
    api.put(f"/agents/{agent}", model="other", tools=["never_there"], skills=[])
    refusal = api.post(f"/agents/{agent}/versions/1/restore", 409)
    assert "the model `retired`, the tool `refund`, the skill `tone`." in str(refusal)
    form = Person(admin, "admin").opens(f"agents/{agent}/versions?version=1", "agent-roll-back")
    assert "no longer has" in form.text
    form.is_accepted(force="1")
    assert api.get(f"/agents/{agent}")["model"] == "retired"
