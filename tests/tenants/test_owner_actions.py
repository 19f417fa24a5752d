"""Removing an owner of the installation."""

import pytest

from handrail_server.tenants import owner_actions
from handrail_server.tenants.accounts import invitations, members, passwords
from handrail_server.tenants.base.errors import NotFound, Unauthorized
from handrail_server.tenants.keys import api_keys, authentication
from handrail_server.tenants.tenancy import COMMAND_LINE_OWNER


def test_a_former_owner_keeps_no_key_or_link_that_only_an_owner_could_have(admin, outsider, email):
    ada = members.add_member(admin, email, "admin").user
    owner_actions.add_owner(COMMAND_LINE_OWNER, ada)
    ada.refresh_from_db()
    owner = owner_actions.require_owner(ada)
    own_key, workers_key = (api_keys.create_installation_key(owner, None, role)[1] for role in ("owner", "worker"))
    made_by_key = api_keys.create_installation_key(authentication.authenticate_owner(own_key), None, "owner")[1]
    others_key = api_keys.create_installation_key(COMMAND_LINE_OWNER, "other", "owner")[1]
    reset = passwords.issue_reset_as_owner(ada, members.add_member(outsider, f"bob-{email}", "admin").user.email)[1]
    at_home, abroad = (
        invitations.invite(owner.as_admin_of(actor.tenant), f"new-{email}", "admin")[1] for actor in (admin, outsider)
    )

    owner_actions.remove_owner(COMMAND_LINE_OWNER, ada)

    for key in (own_key, made_by_key, workers_key):
        with pytest.raises(Unauthorized, match="revoked"):
            authentication.get_active_key(key)
    for peek, token in ((passwords.peek_reset, reset), (invitations.peek_invitation, abroad)):
        with pytest.raises(NotFound):
            peek(token)
    assert invitations.peek_invitation(at_home).tenant == admin.tenant
    assert authentication.authenticate_owner(others_key).name == "owner:other"
