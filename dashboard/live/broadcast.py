"""Sends what changed on this node to the channel layer's groups, which pages, clients and other nodes have joined.

| Group | Message type | Is sent when |
|---|---|---|
| `access.TENANT` | `access.changed` | The configuration changes or a member signs out, which can end access |
| `runs.TENANT` | `data.changed` | Any run of the tenant changes |
| `asks.TENANT` | `data.changed` | An ask opens or closes |
| `evals.TENANT` | `data.changed` | An eval starts, finishes cases or ends |
| `tree.ROOT_RUN` | `data.changed` | A run in that tree changes |
| `text.RUN` | `text.delta` | The run's model has written more of its reply |
| `writers` | `text.wanted` | A page begins to follow a run, whose model may have begun its reply |
| `text-so-far.RUN` | `text.delta` | The node that has the beginning of that reply answers |
| `nodes` | `work.changed` | A task, a timer, a delivery or the configuration changes |

Apart from the text, a message holds no data. It only tells its receiver to read the database again. Every receiver also
reads on a timer, so a lost message causes only a delay.
"""

import asyncio
import contextlib
import secrets
from collections import OrderedDict, defaultdict
from collections.abc import Awaitable, Callable
from typing import TypeVar

import msgspec
from django.conf import settings

from handrail_server.dashboard.live.channel_layer import GroupMessage, channel_layer, subscribed
from handrail_server.dashboard.live.partial_reply import PartialReply
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.pubsub import Changed, TextDelta
from handrail_server.workers.gateway.batch_queue import BatchQueue

T = TypeVar("T")

ORIGIN = secrets.token_hex(8)
"""Identifies this node in its messages."""

_NODES = "nodes"
_WRITERS = "writers"
_MAX_PARTIAL_REPLIES = 1000
"""A node remembers the streamed text of this many runs. It first forgets the run that has been silent the longest."""
_TREE_GAP_SECONDS = 0.02
_TENANT_GAP_SECONDS = 0.2
"""A busy node commits hundreds of times a second, and every open page of the tenant would get a message each time."""


def access_group(tenant_id: int) -> str:
    return f"access.{tenant_id}"


def runs_group(tenant_id: int) -> str:
    return f"runs.{tenant_id}"


def asks_group(tenant_id: int) -> str:
    return f"asks.{tenant_id}"


def evals_group(tenant_id: int) -> str:
    return f"evals.{tenant_id}"


def tree_group(root_run_id: int) -> str:
    return f"tree.{root_run_id}"


def text_group(run_id: int) -> str:
    return f"text.{run_id}"


def text_so_far_group(run_id: int) -> str:
    return f"text-so-far.{run_id}"


async def request_text_so_far(run_id: int) -> None:
    """Asks all nodes for what the run's model has already written. Join `text_so_far_group` first."""
    await channel_layer().group_send(_WRITERS, {"type": "text.wanted", "run_id": run_id})


def deltas_in(message: GroupMessage) -> list[TextDelta]:
    """Returns the pieces of text in a `text.delta` message."""
    return msgspec.convert(message["deltas"], list[TextDelta])


class _Batcher(BatchQueue[T]):
    """Passes its items to `send`, at most once in `gap_seconds`."""

    def __init__(self, send: Callable[[list[T]], Awaitable[None]], gap_seconds: float = 0) -> None:
        super().__init__()
        self._send, self._gap_seconds = send, gap_seconds

    async def run(self) -> None:
        while True:
            await self._send(await self.take_all())
            await asyncio.sleep(self._gap_seconds)


class Broadcaster:
    """Connects this process's `pubsub` to the channel layer."""

    def __init__(self) -> None:
        self._layer = channel_layer()
        self._texts = _Batcher(self._send_texts)
        self._partial_replies: OrderedDict[int, PartialReply] = OrderedDict()
        self._texts_so_far = _Batcher(self._send_texts_so_far)
        self._trees = _Batcher(self._send_to_trees, _TREE_GAP_SECONDS)
        self._tenants = _Batcher(self._send_to_tenants, _TENANT_GAP_SECONDS)
        self._nodes = _Batcher(self._send_to_nodes)

    async def run(self) -> None:
        """Broadcasts until it is cancelled."""
        unsubscribe = pubsub.subscribe(self._on_local_message)
        try:
            with (
                subscribed([_NODES], self._on_node_message),
                subscribed([_WRITERS], lambda message: self._texts_so_far.add(message["run_id"])),
            ):
                batchers = (self._texts, self._texts_so_far, self._trees, self._tenants, self._nodes)
                await asyncio.gather(*(batcher.run() for batcher in batchers))
        finally:
            unsubscribe()

    def _on_local_message(self, message: pubsub.Message) -> None:
        if isinstance(message, TextDelta):
            self._texts.add(message)
            return
        self._trees.add(message)
        self._tenants.add(message)
        if settings.REDIS_URL and message.topics - {"runs", "asks"}:
            self._nodes.add(message)

    def _on_node_message(self, message: GroupMessage) -> None:
        """Wakes this node's background threads for another node's change."""
        if message["origin"] != ORIGIN:
            for change in message["changes"]:
                # During an upgrade, a newer node may name a topic that this one doesn't know.
                with contextlib.suppress(msgspec.ValidationError):
                    pubsub.publish(msgspec.convert(change, Changed), skip=self._on_local_message)

    async def _send_texts(self, deltas: list[TextDelta]) -> None:
        by_run = defaultdict(list)
        for delta in deltas:
            self._remember(delta)
            by_run[delta.run_id].append(msgspec.to_builtins(delta))
        for run_id, of_run in by_run.items():
            await self._layer.group_send(text_group(run_id), {"type": "text.delta", "deltas": of_run})

    def _remember(self, delta: TextDelta) -> None:
        reply = self._partial_replies.pop(delta.run_id, None) or PartialReply()
        reply.add(delta)
        self._partial_replies[delta.run_id] = reply
        if len(self._partial_replies) > _MAX_PARTIAL_REPLIES:
            self._partial_replies.popitem(last=False)

    async def _send_texts_so_far(self, run_ids: list[int]) -> None:
        for run_id in set(run_ids):
            if reply := self._partial_replies.get(run_id):
                message = {"type": "text.delta", "deltas": [msgspec.to_builtins(reply.delta)]}
                await self._layer.group_send(text_so_far_group(run_id), message)

    async def _send_to_trees(self, changes: list[Changed]) -> None:
        """Also sends changes of access, which must not wait for the longer gap of the other tenant groups."""
        for tenant_id in {change.tenant_id for change in changes if "config" in change.topics or not change.topics}:
            await self._layer.group_send(access_group(tenant_id), {"type": "access.changed"})
        for root_run_id in {root_run_id for change in changes for root_run_id in change.trees}:
            await self._layer.group_send(tree_group(root_run_id), {"type": "data.changed", "origin": ORIGIN})

    async def _send_to_tenants(self, changes: list[Changed]) -> None:
        groups = {runs_group(change.tenant_id) for change in changes if change.trees}
        groups |= {asks_group(change.tenant_id) for change in changes if "asks" in change.topics}
        groups |= {evals_group(change.tenant_id) for change in changes if "evals" in change.topics}
        for group in groups:
            await self._layer.group_send(group, {"type": "data.changed"})

    async def _send_to_nodes(self, changes: list[Changed]) -> None:
        message = {"type": "work.changed", "origin": ORIGIN, "changes": msgspec.to_builtins(changes)}
        await self._layer.group_send(_NODES, message)
