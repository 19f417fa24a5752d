import pytest

from handrail_server.integrations.notifications.models import Webhook
from handrail_server.integrations.triggers.models import Schedule
from tests.support.http_receiver import Receiver


@pytest.fixture
def receiver():
    with Receiver() as started:
        yield started


@pytest.fixture(autouse=True)
def leave_nothing_due(admin):
    """The node outlives the test and later tests move its clock, so leave it nothing that could become due."""
    yield
    Webhook.objects.filter(tenant=admin.tenant).update(enabled=False)
    Schedule.objects.filter(tenant=admin.tenant).update(next_at=None)
