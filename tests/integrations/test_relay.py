"""Who hears what through a Redis that several installations, or several releases, share."""

import shutil
import tempfile
from pathlib import Path

import pytest

from handrail_server.tenants.base import pubsub
from tests.serving.test_relay import redis_at, relaying
from tests.support.needs import need
from tests.support.waiting import until


@pytest.fixture
def url():
    need(shutil.which("redis-server"), "Install redis-server to test the relay between nodes.")
    with tempfile.TemporaryDirectory() as folder, redis_at(path := Path(folder, "redis")):
        until(path.exists)
        yield f"unix://{path}"


def test_an_installation_on_another_database_hears_nothing(url):
    text = pubsub.TextDelta(-1, 5, 1, 1, 0, "For our eyes")
    # Each relay publishes all that this process sends, but passes over its own.
    with relaying(f"{url}?db=1") as theirs, relaying(url), relaying(f"{url}?db=0") as ours:
        until(lambda: pubsub.publish(text) or ours.count(text) >= 5)
    assert theirs == []


def test_a_hint_that_only_a_newer_node_knows_costs_no_other(url, caplog):
    newer, known = pubsub.Changed(-1, frozenset({"weather"})), pubsub.Changed(-1, frozenset({"runs"}))
    with relaying(url), relaying(url) as brought:
        until(lambda: pubsub.publish(newer) or pubsub.publish(known) or known in brought)
    assert newer not in brought
    assert "out of reach" not in caplog.text
