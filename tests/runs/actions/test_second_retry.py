"""A second retry starts from the same step as the first, so the caller must ask for it explicitly."""

import importlib
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection

from handrail_server.runs.models import Run
from handrail_server.tenants.models import AuditEntry
from tests.support.concurrently import together
from tests.support.worker import call, tool


@pytest.fixture
def failed(api, model):
    run_id = api.send(api.agent(), "Refund order 17")
    model.fail(model.request(), "Bad key", error_type="http", http_status=401)
    return run_id


def retry(api, run_id, expect=202, **body):
    return api.post(f"/runs/{run_id}/retry", expect, **body)["run_id"]


def delete(api, run_id):
    api.post(f"/runs/{run_id}/cancel", force=True)
    conversation = Run.objects.get(id=run_id).conversation
    api.delete(f"/agents/{conversation.agent_id}/conversations/{conversation.key}")


def test_a_second_retry_names_the_first_and_refunds_nothing_unless_it_says_again(api, model, connect, failed):
    shop = connect(tools=[tool("refund", side_effect=True)])
    first = retry(api, failed)
    model.calls(call("refund"))
    shop.returns(shop.tool_task(), "Refunded")
    model.finishes()

    refusal = api.post(f"/runs/{failed}/retry", 409)
    assert (refusal["run_id"], f"already retried as run {first}" in refusal["error"]) == (first, True)
    assert (len(api.get("/runs")), model.unread(), shop.unread()) == (2, [], [])

    assert retry(api, failed, again=True) > first
    assert retry(api, failed, 409, again=False) == first


def test_of_simultaneous_retries_one_runs(api, failed):
    replies = together(*[lambda: api.http.post(f"/runs/{failed}/retry")] * 6)

    assert sorted(reply.status_code for reply in replies) == [202, 409, 409, 409, 409, 409]
    assert {reply.json()["run_id"] for reply in replies} | {failed} == {run["id"] for run in api.get("/runs")}


def test_a_fork_is_no_retry_and_a_retry_that_failed_can_be_retried_in_turn(api, model, failed):
    api.post(f"/runs/{failed}/fork", step=0)
    model.finishes()
    first = retry(api, failed)
    model.fail(model.request(), "Bad key", error_type="http", http_status=401)

    assert api.run(retry(api, first))["forked_from_run_id"] == first


def test_a_retry_still_counts_after_it_was_deleted(api, failed):
    delete(api, first := retry(api, failed))

    assert retry(api, failed, 409) == first


@pytest.mark.parametrize("gone", ["the retry", "its audit entry"])
def test_the_upgrade_finds_the_retries_that_release_0_1_0_stored(admin, api, failed, gone):
    first = retry(api, failed)
    if gone == "the retry":
        delete(api, first)
    else:
        AuditEntry.objects.filter(tenant=admin.tenant).delete()
    Run.objects.filter(id=failed).update(first_retry_id=None, last_retry_id=None)

    migration = importlib.import_module("handrail_server.runs.migrations.0003_remember_retries").Migration
    migration.operations[-1].code(apps, SimpleNamespace(connection=connection))

    assert retry(api, failed, 409) == first
