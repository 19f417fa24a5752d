"""The result of one attempt to send a notification."""

import time
from email.utils import formatdate

import msgspec
import pytest

from handrail.notification_payloads import DELIVER, HttpPost
from handrail.wire import ToolTask
from handrail_server.workers.hosted.notifications.service import NotificationService
from tests.support.http_receiver import Receiver


def attempt(hosted, url):
    task = ToolTask("t", DELIVER, msgspec.to_builtins(HttpPost(url, {}, "{}")), 1, 1, "key", "acme", "", {})
    return hosted.run(NotificationService(hosted.loader).serve_tool(task))


def test_retry_after_may_be_a_date(hosted):
    headers = [formatdate(time.time() + 7200, usegmt=True), formatdate(0, usegmt=True), "1 Jan 99999 00:00 GMT", "soon"]
    with Receiver() as receiver:
        receiver.answers = [(503, {"Retry-After": header}, b"") for header in headers]
        waits = [attempt(hosted, receiver.url).retry_after for _ in headers]

    assert waits == [pytest.approx(7200, abs=120), 0, None, None]


def test_a_broken_setting_is_named_and_the_notification_is_kept(hosted_with):
    with Receiver() as receiver:
        failure = attempt(hosted_with(allow_private=True, ca_bundle="/no/such.pem"), receiver.url)

    assert (failure.error_type, failure.error.split()[0]) == ("transport", "HANDRAIL_CA_BUNDLE")
