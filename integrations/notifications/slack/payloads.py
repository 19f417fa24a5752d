"""Builds the requests to Slack for a delivery of the Slack app."""

import json
from dataclasses import replace
from datetime import timedelta

import msgspec

from handrail.notification_payloads import HttpPost, SlackCall, SlackCalls
from handrail.wire import Failure, to_json
from handrail_server.integrations.notifications.models import CLICK, CLICK_REFUSED, UPDATE, Delivery, SlackMessage
from handrail_server.integrations.notifications.schema import WrittenWebhook
from handrail_server.integrations.notifications.slack.clicks import ButtonValue, read_click
from handrail_server.integrations.notifications.slack.content import Content, content_of, fingerprint
from handrail_server.runs.models import Ask
from handrail_server.runs.queries.ask_progress import progress_of
from handrail_server.tenants.base import clock

_API_URL = "https://slack.com/api"
_RESPONSE_URL_WORKS_FOR = timedelta(minutes=25)
"""Slack allows 30 minutes."""
_NO_PREVIEWS = {"unfurl_links": "false", "unfurl_media": "false"}


def interactive_payload(to: WrittenWebhook, delivery: Delivery) -> SlackCalls | HttpPost | Failure | None:
    """None for a delivery that is about neither a click nor a message with buttons."""
    if delivery.event == CLICK:
        # The token's workspace is asked for each time, so that it can't be out of date after the token is replaced.
        return _calls(to, SlackCall("auth.test", {}), SlackCall("users.info", {"user": read_click(delivery).user}))
    if delivery.event == CLICK_REFUSED:
        return _private_reply(to, delivery)
    return None if delivery.ask_id is None else _ask_message(to, delivery, delivery.ask_id)


def plain_payload(to: WrittenWebhook, title: str, text: str, url: str) -> SlackCalls:
    return _post(to, _arguments(Content(title, text, "", [], []), url))


def _ask_message(to: WrittenWebhook, delivery: Delivery, ask_id: int) -> SlackCalls | Failure:
    if (ask := Ask.objects.select_related("run__agent").filter(id=ask_id).first()) is None:
        return Failure("The ask was deleted.", "refused")
    progress = progress_of([ask])[ask.id]
    content = content_of(ask, progress.summary, awaits_only_user=progress.awaits_only_user)
    if delivery.event == "ask.reminder" and ask.status == "open":
        content = replace(content, title=f"Still open: {content.title}")
    value = ButtonValue(delivery.webhook_id, ask.id, fingerprint(ask))
    arguments = _arguments(content, json.loads(delivery.body)["data"]["url"], str(value))
    if delivery.event != UPDATE:
        return _post(to, arguments)
    # There is no message while the post waits for a retry. That post will show the ask as it is then.
    messages = SlackMessage.objects.filter(webhook=delivery.webhook_id, run_id=ask.run_id, ask_id=ask.id)
    places = ({"channel": each.channel, "ts": each.ts} for each in messages.order_by("id"))
    return _calls(to, *(SlackCall("chat.update", arguments | place) for place in places))


def _private_reply(to: WrittenWebhook, delivery: Delivery) -> SlackCalls | HttpPost:
    """The click's `response_url` is tried first, because it works even if the bot token is the problem."""
    click, data = read_click(delivery), json.loads(delivery.body)["data"]
    arguments = _arguments(Content("Your click didn't count", "", "", [data["why"]], []), data["url"])
    is_fresh = clock.now() - clock.to_datetime(click.at) < _RESPONSE_URL_WORKS_FOR
    if click.response_url and is_fresh and delivery.tries % 2 == 0:
        message = {"text": arguments["text"], "blocks": msgspec.Raw(arguments["blocks"])}
        body = to_json({**message, "response_type": "ephemeral", "replace_original": False})
        return HttpPost(click.response_url, {"Content-Type": "application/json"}, body)
    return _calls(to, SlackCall("chat.postEphemeral", arguments | {"channel": click.channel, "user": click.user}))


def _arguments(content: Content, url: str, button_value: str = "") -> dict[str, str]:
    from handrail_server.integrations.notifications.slack import blocks  # Imported here because it is slow to load.

    return blocks.message_arguments(content, url, button_value)


def _post(to: WrittenWebhook, arguments: dict[str, str]) -> SlackCalls:
    assert to.channel
    return _calls(to, SlackCall("chat.postMessage", arguments | _NO_PREVIEWS | {"channel": to.channel}))


def _calls(to: WrittenWebhook, *calls: SlackCall) -> SlackCalls:
    assert to.bot_token
    return SlackCalls((to.url or _API_URL).rstrip("/"), to.bot_token, calls)
