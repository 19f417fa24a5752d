import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from handrail_server.tenants import audit, keys
from handrail_server.tenants.bearers import Bearer, actor_of
from handrail_server.tenants.models import Role
from handrail_server.tenants.refusals import Unauthorized
from handrail_server.tenants.roles import Actor


def test_a_key_becomes_its_actor_in_one_query(admin):
    key, secret = keys.create_key(admin, "ci", Role.CLIENT)

    with CaptureQueriesContext(connection) as queries:
        actor = actor_of(Bearer(secret))
        assert actor.tenant.slug == admin.tenant.slug

    assert actor == Actor(admin.tenant, Role.CLIENT, "key:ci", key_id=key.id)
    assert len(queries) == 1


def test_neither_the_row_nor_the_log_holds_the_secret(admin):
    _, secret = keys.create_key(admin, None, "admin")

    assert secret[3:-4] not in str([*keys.list_keys(admin).values(), *audit.list_entries(admin).values()])


def test_a_revoked_key_stops_at_once_and_revoking_again_changes_nothing(admin):
    key, secret = keys.create_key(admin, "ci", "admin")

    revoked_at = keys.revoke_key(admin, key.id).revoked_at

    with pytest.raises(Unauthorized, match="revoked"):
        actor_of(Bearer(secret))
    assert keys.revoke_key(admin, key.id).revoked_at == revoked_at
    assert audit.list_entries(admin, action="key.revoke").count() == 1


@pytest.mark.parametrize("secret", ["", "hr_guess", "\x00", "\ud800"])
def test_an_unknown_key_is_unauthorized(database, secret):
    with pytest.raises(Unauthorized, match="unknown"):
        actor_of(Bearer(secret))
