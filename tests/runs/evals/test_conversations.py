"""The benchmark's check of an eval's outcomes, on a few of its conversations: the hosted worker and a real provider."""

import dataclasses

import pytest

from bench import evals
from bench.conversations.measures import playing
from bench.conversations.traffic import generate
from bench.processes import Rest


@pytest.mark.slow
@pytest.mark.database
def test_conversations_match_their_own_recording_except_where_a_call_was_changed(api):
    traffic = generate()
    traffic, rest = dataclasses.replace(traffic, conversations=traffic.conversations[:6]), Rest(api.url, api.key)
    with playing(traffic) as (path, provider_url):
        evals.record(api.url, api.key, path, provider_url)

        unchanged, changed = evals.accuracy(rest, traffic, provider_url, 2)

    rest.close_connections()
    assert (unchanged.value, changed.value) == (100, 100)
    assert " 2 changed, 0 in error" in changed.basis
