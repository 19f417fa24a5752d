"""What rules would have read at each moment of a replay: the counts of calls, the running totals and the sources."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from datetime import datetime
from decimal import Decimal

from handrail_server.agents.config.snapshot import Config
from handrail_server.policies.evaluation import CallsMade, History, shares_in_totals
from handrail_server.policies.schema import Layer, Rule
from handrail_server.policies.total_window import TotalWindow
from handrail_server.policies.totals import Share
from handrail_server.runs.engine.calls import call_counts
from handrail_server.runs.engine.calls.dispatch import sources_for_policy, tool_named
from handrail_server.runs.engine.core.context import DecisionContext
from handrail_server.runs.policy_preview.past_calls import PastCall, PastConversation


class ReplayedHistory:
    """It must be given the calls in the order of their times. Every total begins at zero."""

    def __init__(self, config: Config, conversations: Iterable[PastConversation]) -> None:
        self._config = config
        self._made: defaultdict[tuple[int, int], Counter[str]] = defaultdict(Counter)
        """The calls in each tree, by the root's id and the agent at or below which they were made."""
        self._totals: dict[Hashable, TotalWindow] = {}
        for conversation in conversations:
            self._count(conversation, conversation.calls_made)

    def before(self, ctx: DecisionContext, conversation: PastConversation, call: PastCall, at: datetime) -> History:
        def calls_made(layer: Layer) -> CallsMade:
            if conversation.is_direct:
                return None
            agent_id = call_counts.agent_for(self._config, layer, conversation.agent_ids)
            counts = self._made[conversation.root_id, agent_id]
            return [(tool_named(ctx, name), number) for name, number in counts.items()]

        def total_before(layer: Layer, rule: Rule, share: Share) -> Decimal:
            return self._window(layer, rule, share, at).sum

        return History(
            calls_made=calls_made,
            total_before=total_before,
            user=conversation.user,
            sources=lambda: sources_for_policy(self._config, conversation.sources_at(call)),
        )

    def let_out(
        self, ctx: DecisionContext, conversation: PastConversation, calls: list[PastCall], at: datetime
    ) -> None:
        self._count(conversation, Counter(call.name for call in calls))
        for call in calls:
            shares = shares_in_totals(ctx.policy_stack, tool_named(ctx, call.name), call.arguments, conversation.user)
            for layer, rule, share in {_key(*each): each for each in shares}.values():
                self._window(layer, rule, share, at).add(_milliseconds(at), share.amount)

    def _window(self, layer: Layer, rule: Rule, share: Share, at: datetime) -> TotalWindow:
        assert rule.total
        window = self._totals.setdefault(_key(layer, rule, share), TotalWindow(rule.total.within * 1000))
        window.move_to(_milliseconds(at))
        return window

    def _count(self, conversation: PastConversation, calls: Counter[str]) -> None:
        for agent_id in set(conversation.agent_ids):
            self._made[conversation.root_id, agent_id] += calls


def _key(layer: Layer, rule: Rule, share: Share) -> Hashable:
    """Rules of one policy that count the same calls have one total."""
    return layer.name, rule.total_identity, share.per


def _milliseconds(at: datetime) -> int:
    return round(at.timestamp() * 1000)
