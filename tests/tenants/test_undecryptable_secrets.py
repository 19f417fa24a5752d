"""What a running node does with a secret that was encrypted with a key that it lacks."""

import pytest
from cryptography.fernet import Fernet

from handrail_server.integrations.triggers.models import Hook
from handrail_server.tenants.base.encryption import reencrypt_all
from handrail_server.tenants.models import Credential
from tests.dashboard.pages.people import Person
from tests.support.provider import MockProvider

OTHER = Fernet.generate_key().decode()
SECRET = "not-a-real-key-0123456789"


@pytest.fixture
def with_unknown_key(admin, api, settings):
    """Returns a function that creates a credential or a hook, encrypted with a key that the node lacks."""

    def post(path, **body):
        created = api.post(path, **body)
        for table in (Credential, Hook):
            table.objects.filter(tenant=admin.tenant).update(
                sealed_secret=Fernet(OTHER).encrypt(SECRET.encode()).decode()
            )
        return created

    yield post
    settings.VAULT_KEYS = [*settings.VAULT_KEYS, OTHER]
    reencrypt_all()


def test_a_model_call_costs_nothing_and_is_tried_again_until_a_node_has_the_key(
    api, with_unknown_key, settings, pass_time
):
    with_unknown_key("/credentials", name="own", secret=SECRET)
    with MockProvider() as provider:
        entry = {"provider": "openai-compatible", "model_id": "m", "base_url": provider.url, "credential": "own"}
        api.post("/models", name="hosted", context_tokens=100_000, **entry)
        run_id = api.send(api.agent(model="hosted", retry={"initial_delay": 100, "max_delay": 100, "jitter": False}))

        run = api.reaches(run_id, "retrying")
        assert "HANDRAIL_VAULT_KEYS" in run["error"]
        assert (run["input_tokens"], provider.requests) == (0, [])

        settings.VAULT_KEYS = [*settings.VAULT_KEYS, OTHER]
        pass_time(100)
        api.reaches(run_id, "completed")
    assert [request.key for request in provider.requests] == [SECRET]


def test_requests_pages_and_hooks_are_told_to_try_again_and_why(api, admin, with_unknown_key):
    signed = {"signature_type": "github", "signing_secret": SECRET}
    hook = with_unknown_key("/hooks", agent_id=api.agent(), name="in", **signed)

    assert "HANDRAIL_VAULT_KEYS" in api.put(f"/hooks/{hook['id']}", 503, name="out")["error"]
    assert "HANDRAIL_VAULT_KEYS" in api.post(f"/hooks/{hook['token']}", 503, text="Hello")["error"]
    assert "HANDRAIL_VAULT_KEYS" in Person(admin, "admin").reads(f"settings/hooks/{hook['id']}", 503)
    assert api.get("/runs") == []
