"""A queued call that was stored after the dispatcher had read its tenant's configuration."""

import threading

import pytest

from handrail_server.workers.gateway.claims import Claim
from tests.support.provider import MockProvider

pytestmark = pytest.mark.database


@pytest.fixture
def held_claim(admin, monkeypatch):
    """Pauses the tenant's next claim before its transaction, as a slow database would. Gives the way to resume it."""
    began, freed, commit = threading.Event(), threading.Event(), Claim.commit

    def late(claim, room):
        if claim._route.tenant_id == admin.tenant.id:
            began.set()
            freed.wait(30)
        commit(claim, room)

    def hold():
        monkeypatch.setattr(Claim, "commit", late)
        assert began.wait(30)
        return freed.set

    yield hold
    freed.set()


@pytest.mark.parametrize("change", ["a new agent", "a new secret"])
def test_it_goes_out_under_what_held_when_it_was_sent(api, held_claim, change):
    credential = api.post("/credentials", name="own", secret="sk-old")
    with MockProvider() as provider:
        entry = {"provider": "openai-compatible", "model_id": "m", "base_url": provider.url, "credential": "own"}
        prices = {"input_usd_per_mtok": 0, "output_usd_per_mtok": 1000, "output_tokens": 1000, "context_tokens": 99_000}
        api.post("/models", name="mock", **entry, **prices)
        api.put("/budget", monthly_usd=0.5)
        cheap = {"model": "mock", "model_settings": {"max_tokens": 1}}
        agent = api.agent("cheap", **cheap)
        api.reaches(api.send(api.agent("dear", model="mock")), "blocked")  # The route now has a queue.

        free = held_claim()
        if change == "a new agent":
            agent = api.agent("new", **cheap)
        else:
            api.put(f"/credentials/{credential['id']}", secret="sk-new")
        run_id = api.send(agent)
        free()

        api.reaches(run_id, "completed")
    assert [request.key for request in provider.requests] == ["sk-old" if change == "a new agent" else "sk-new"]
