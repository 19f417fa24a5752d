"""What a node does with the messages of other nodes, which may run a newer release."""

import asyncio

from daphne import server as daphne

from handrail_server.dashboard.live.channel_layer import channel_layer
from handrail_server.tenants.base import pubsub
from tests.support.waiting import until


def send_to_group(group, message):
    asyncio.run_coroutine_threadsafe(channel_layer().group_send(group, message), daphne.twisted_loop).result(10)


def test_a_topic_that_only_a_newer_node_knows_costs_no_other_change(node, admin):
    heard, tenant_id = [], admin.tenant.id
    unsubscribe = pubsub.subscribe(lambda message: message.tenant_id == tenant_id and heard.append(message))
    changes = [{"type": "Changed", "tenant_id": tenant_id, "topics": [topic]} for topic in ("weather", "tasks")]
    send_to_group("nodes", {"type": "work.changed", "origin": "another node", "changes": changes})
    until(lambda: heard)
    unsubscribe()
    assert heard == [pubsub.Changed(tenant_id, frozenset({"tasks"}))]
