"""Reads the running totals of policies' rules, without locking them."""

from decimal import Decimal

import msgspec

from handrail_server.agents.config.snapshot import Config
from handrail_server.policies.evaluation import TotalBefore
from handrail_server.policies.schema import Layer, Rule
from handrail_server.policies.total_window import TotalWindow
from handrail_server.policies.totals import Share
from handrail_server.runs import bulk
from handrail_server.runs.engine.calls.totals import key_of
from handrail_server.runs.engine.core.state import Call
from handrail_server.tenants.base import clock

_decode = msgspec.json.Decoder(TotalWindow).decode


def read_window(key: str, within: int, now_ms: int) -> TotalWindow:
    rows = bulk.query("SELECT entries FROM runs_runningtotal WHERE id = %s", key)
    window = _decode(rows[0][0]) if rows else TotalWindow(within * 1000)
    window.move_to(now_ms)
    return window


class StoredTotals:
    """One tenant's totals at this moment. Each is read once, however many calls are checked against it."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._now = clock.now_ms()
        self._sums: dict[str, Decimal] = {}

    def for_run(self, agent_id: int, ancestors: tuple[int, ...] = (), call: Call | None = None) -> TotalBefore:
        """A `History.total_before` for a run of the agent. Pass the `call` if it is real, since it may be counted."""

        def total_before(layer: Layer, rule: Rule, share: Share) -> Decimal:
            assert rule.total
            key = key_of(self._config, (*ancestors, agent_id), layer, rule, share)
            if call and (counted := call.share_in(key, self._now)):
                return counted.before
            if key not in self._sums:
                self._sums[key] = read_window(key, rule.total.within, self._now).sum
            return self._sums[key]

        return total_before
