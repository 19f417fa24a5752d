import pytest

from handrail_server.tenants import bearers, installation_keys, invitations, keys, members, owning, passwords
from handrail_server.tenants.refusals import NotFound, Unauthorized
from handrail_server.tenants.tenancy import COMMAND_LINE_OWNER


def test_a_former_owner_keeps_no_key_or_link_that_only_an_owner_could_have(admin, outsider, email):
    ada = members.add_member(admin, email, "admin").user
    owning.add_owner(COMMAND_LINE_OWNER, ada)
    ada.refresh_from_db()
    owner = owning.owner_of(ada)
    own_key, workers_key = (installation_keys.create_key(owner, None, role)[1] for role in ("owner", "worker"))
    made_by_key = installation_keys.create_key(bearers.owner_of(own_key), None, "owner")[1]
    others_key = installation_keys.create_key(COMMAND_LINE_OWNER, "other", "owner")[1]
    reset = passwords.issue_reset_as_owner(ada, members.add_member(outsider, f"bob-{email}", "admin").user.email)[1]
    at_home, abroad = (
        invitations.invite(owner.inside(actor.tenant), f"new-{email}", "admin")[1] for actor in (admin, outsider)
    )

    owning.remove_owner(COMMAND_LINE_OWNER, ada)

    for key in (own_key, made_by_key, workers_key):
        with pytest.raises(Unauthorized, match="revoked"):
            keys.identify(key)
    for peek, token in ((passwords.peek_reset, reset), (invitations.peek_invitation, abroad)):
        with pytest.raises(NotFound):
            peek(token)
    assert invitations.peek_invitation(at_home).tenant == admin.tenant
    assert bearers.owner_of(others_key).name == "owner:other"
