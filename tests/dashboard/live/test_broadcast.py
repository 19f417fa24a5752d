"""The channel layer of one node, and what the node does with other nodes' messages."""

import asyncio
import time

from handrail_server.dashboard.live.channel_layer import MemoryChannelLayer, channel_layer
from handrail_server.dashboard.server.daphne_limits import EVENT_LOOP
from handrail_server.tenants.base import pubsub
from tests.support.waiting import until


def send_to_group(group, message):
    asyncio.run_coroutine_threadsafe(channel_layer().group_send(group, message), EVENT_LOOP).result(10)


def test_a_topic_that_only_a_newer_node_knows_costs_no_other_change(node, admin):
    heard, tenant_id = [], admin.tenant.id
    unsubscribe = pubsub.subscribe(lambda message: message.tenant_id == tenant_id and heard.append(message))
    changes = [{"type": "Changed", "tenant_id": tenant_id, "topics": [topic]} for topic in ("weather", "tasks")]
    send_to_group("nodes", {"type": "work.changed", "origin": "another node", "changes": changes})
    until(lambda: heard)
    unsubscribe()
    assert heard == [pubsub.Changed(tenant_id, frozenset({"tasks"}))]


def test_a_member_stays_in_its_group_however_late_it_reads_and_one_that_left_is_forgotten(monkeypatch):
    async def story():
        layer = MemoryChannelLayer()
        for channel in ("late", "gone"):
            await layer.group_add("watchers", channel)
        await layer.group_send("watchers", {"type": "first"})
        await layer.group_discard("watchers", "gone")
        next_week = time.time() + 7 * 24 * 3600
        monkeypatch.setattr(time, "time", lambda: next_week)
        await layer.group_send("watchers", {"type": "second"})
        assert list(layer.channels) == ["late"]
        assert [(await layer.receive("late"))["type"] for _ in range(2)] == ["first", "second"]

    monkeypatch.setattr("handrail_server.dashboard.live.channel_layer._CLEAN_SECONDS", -1)
    asyncio.run(story())
