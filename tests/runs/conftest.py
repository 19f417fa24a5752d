import pytest

from handrail_server.runs.models import Conversation
from handrail_server.runs.verify import verify_conversation
from tests.runs.family import Family


@pytest.fixture(autouse=True)
def verified(request):
    """After every test, the stored state must equal the result of replaying the events."""
    admin = request.getfixturevalue("admin") if "api" in request.fixturenames else None
    yield
    if admin:
        ids = Conversation.objects.filter(tenant=admin.tenant).values_list("id", flat=True)
        assert [fault for id in ids for fault in verify_conversation(id)] == []


@pytest.fixture
def family(api, model):
    return Family(api, model)
