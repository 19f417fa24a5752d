"""Invitations that are accepted at the same time, or whose admin has left."""

from handrail_server.tenants.accounts import invitations, members
from handrail_server.tenants.base.errors import RequestError
from handrail_server.tenants.keys import api_keys
from handrail_server.tenants.keys.authentication import BearerToken, authenticate
from handrail_server.tenants.models import Member
from tests.support.concurrently import together


def test_of_two_who_accept_at_once_one_gets_the_account(admin, outsider, email):
    """With one link, and with the links of two tenants."""
    for other in (admin, outsider):
        address = f"{other.tenant.slug}-{email}"
        first = invitations.invite(admin, address, "viewer")[1]
        second = first if other is admin else invitations.invite(other, address, "admin")[1]
        tries = [(first, "the first long password"), (second, "the second long password")]
        results = together(*(lambda each=each: invitations.accept_as_new_user(*each) for each in tries))
        (winner,) = (index for index, result in enumerate(results) if isinstance(result, Member))
        assert isinstance(results[1 - winner], RequestError)
        user = members.get_user(address)
        assert user.check_password(tries[winner][1])
        assert list(user.memberships.all()) == [results[winner]]


def test_the_links_made_with_an_admins_key_end_with_that_admin(admin, email):
    leaving = members.add_member(admin, f"leaving-{email}", "admin")
    for name, maker in (("ended", members.actor_for(leaving)), ("kept", admin)):
        key = authenticate(BearerToken(api_keys.create_key(maker, None, "admin")[1]))
        invitations.invite(key, f"{name}-{email}", "admin")
    members.add_member(admin, f"staying-{email}", "admin")

    members.change_role(admin, leaving.id, "viewer")

    assert [invitation.email for invitation in invitations.list_invitations(admin)] == [f"kept-{email}"]
