"""Making a key that is bound to an agent, and how it ends. tests/access has what it reaches."""

import pytest

from handrail import Client
from handrail_server.tenants.base.errors import Forbidden, Unauthorized
from handrail_server.tenants.keys import user_tokens
from handrail_server.tenants.keys.authentication import BearerToken, authenticate
from handrail_server.tenants.models import AuditEntry
from handrail_server.tenants.roles import Permission


def test_a_bound_key_follows_a_rename_and_ends_with_its_agent(api):
    agent = api.agent("desk")
    with Client(api.url, api.key) as client:
        key = client.create_key("client", agent="desk")
    api.put(f"/agents/{agent}", name="front-desk")
    actor = authenticate(BearerToken(key.key), or_bound=True)
    assert actor.agent_id == key.agent_id == agent
    assert AuditEntry.objects.get(action="key.create", target=f"key:{key.id}").details["agent_id"] == agent
    assert {each.name for each in Permission if actor.may(each)} == {"READ", "READ_AGENTS", "SEND"}
    with pytest.raises(Forbidden, match="another agent"):
        actor.require_agent(api.agent("desk"))
    with pytest.raises(Forbidden, match="can't make a token"):
        user_tokens.create_token(actor, "ann", [agent], 60)

    api.delete(f"/agents/{agent}")

    with pytest.raises(Unauthorized, match="revoked"):
        authenticate(BearerToken(key.key), or_bound=True)


def test_only_a_client_key_is_bound_and_only_to_an_agent_that_exists(api):
    agent = api.agent("desk")
    assert "must be client" in api.post("/keys", 422, role="admin", agent=agent)["error"]["role"][0]
    assert "'desk'" in api.post("/keys", 422, role="client", agent="dsk")["error"]["agent"][0]
    for unknown in (agent + 1, 0, "", 10**30):
        api.post("/keys", 422, role="client", agent=unknown)
