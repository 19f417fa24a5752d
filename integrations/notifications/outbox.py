"""Noting what is to be sent, in the transaction in which it happens."""

from collections.abc import Sequence

from handrail_server.agents.config import Config
from handrail_server.integrations.notifications import notices
from handrail_server.integrations.notifications.models import Webhook
from handrail_server.runs.engine import events as e
from handrail_server.runs.models import Ask, Run
from handrail_server.runs.writer.news import News, Observer

_NAMES: dict[type[e.Event], str] = {
    e.WaitingForUser: "ask.opened",
    e.AskClosed: "ask.decided",
    e.RunCompleted: "run.completed",
    e.RunFailed: "run.failed",
    e.RunCancelled: "run.cancelled",
}


class Outbox(Observer):
    def writing(self, news: Sequence[News], now_ms: int) -> None:
        deliveries = []
        for each in news:
            if (name := _NAMES.get(type(each.event))) and (webhooks := _wanting(each, name)):
                notice = _notice(each, name)
                deliveries += [notices.delivery(webhook, notice, now_ms) for webhook in webhooks if notice]
        if deliveries:
            notices.post(deliveries)


def _wanting(news: News, name: str) -> list[Webhook]:
    assert news.state.run
    above = news.state.run.origin.ancestors
    if above and name.startswith("run."):  # A child's end is its parent's business.
        return []
    agents = {news.state.agent_id, *above[:1]}
    webhooks = (webhook for webhook in _webhooks_of(news.config) if name in webhook.events)
    return [webhook for webhook in webhooks if not webhook.agent_ids or not agents.isdisjoint(webhook.agent_ids)]


def _webhooks_of(config: Config) -> list[Webhook]:
    if Webhook not in config.memo:
        config.memo[Webhook] = list(Webhook.objects.filter(tenant=config.tenant_id, enabled=True))
    webhooks: list[Webhook] = config.memo[Webhook]
    return webhooks


def _notice(news: News, name: str) -> notices.Notice | None:
    """None if a later command of the same batch has deleted the conversation."""
    if isinstance(news.event, e.WaitingForUser | e.AskClosed):
        ask = Ask.objects.select_related("run__agent").filter(id=news.event.ask_id).first()
        return notices.about_ask(name, news.config, ask) if ask else None
    return next(iter(notices.about_runs(name, news.config, list(Run.objects.filter(id=news.run_id)))), None)
