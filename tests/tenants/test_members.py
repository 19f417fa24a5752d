"""Adding, changing and removing members."""

import pytest

from handrail_server.tenants.accounts import members
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.models import User
from tests.support.concurrently import together

PASSWORD = "plum-harbour-lantern"


def test_an_address_is_the_same_in_any_case(admin, email):
    member = members.add_member(admin, f" {email.upper()} ", "viewer", PASSWORD)

    assert member.user.email == email
    assert User.objects.get_by_natural_key(email.title()).check_password(PASSWORD)
    with pytest.raises(Invalid, match="already a member"):
        members.add_member(admin, email, "admin")


@pytest.mark.parametrize("password", ["", "short", "password123", "long enough\x00", "long enough\ud800", "x" * 1025])
def test_a_poor_password_is_refused_and_no_user_is_made(admin, email, password):
    with pytest.raises(Invalid) as refusal:
        members.add_member(admin, email, "viewer", password)

    assert list(refusal.value.fields) == ["password"]
    assert members.find_user(email) is None


def test_a_user_added_without_a_password_has_none(admin, email):
    assert not members.add_member(admin, email, "viewer").user.has_usable_password()


def test_another_tenant_cannot_change_a_password_by_adding_its_owner(admin, outsider, email):
    members.add_member(admin, email, "admin", PASSWORD)
    with pytest.raises(Invalid, match="keeps its password"):
        members.add_member(outsider, email, "viewer", "chosen-by-the-outsider")
    members.add_member(outsider, email, "viewer")

    assert members.get_user(email).check_password(PASSWORD)


@pytest.mark.parametrize("role", ["client", "worker", "owner"])
def test_people_cannot_have_the_roles_of_keys(admin, email, role):
    with pytest.raises(Invalid, match="'viewer', 'operator' or 'admin'"):
        members.add_member(admin, email, role)


def test_the_last_admin_stays_until_there_is_another(admin, email):
    ada = members.add_member(admin, email, "admin")
    bob = members.add_member(admin, f"bob-{email}", "operator")

    with pytest.raises(Conflict, match="last admin"):
        members.remove_member(admin, ada.id)
    with pytest.raises(Conflict, match="last admin"):
        members.change_role(admin, ada.id, "viewer")

    members.change_role(admin, bob.id, "admin")
    members.remove_member(admin, ada.id)
    assert list(members.list_members(admin)) == [bob]


def test_two_admins_who_remove_each_other_at_once_leave_one(admin, email):
    ada, bob = (members.add_member(admin, address, "admin") for address in (email, f"bob-{email}"))

    outcomes = together(
        lambda: members.remove_member(members.actor_for(ada), bob.id),
        lambda: members.remove_member(members.actor_for(bob), ada.id),
    )

    assert sum(isinstance(outcome, Conflict) for outcome in outcomes) == 1
    assert members.list_members(admin).count() == 1


def test_a_user_goes_with_their_last_membership(admin, outsider, email):
    here, there = members.add_member(admin, email, "viewer", PASSWORD), members.add_member(outsider, email, "viewer")

    members.remove_member(admin, here.id)
    assert members.find_user(email)
    members.remove_member(outsider, there.id)
    assert not members.add_member(admin, email, "viewer").user.check_password(PASSWORD)
