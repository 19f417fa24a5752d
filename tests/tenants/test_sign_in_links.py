"""One-time sign-in links, including the one that creates the first admin."""

import pytest
from django.db import transaction
from django.utils import timezone

from handrail_server.tenants import audit
from handrail_server.tenants.accounts import members, sign_in_links
from handrail_server.tenants.base.errors import Invalid, NotFound
from handrail_server.tenants.models import SignInLink, User
from tests.support.concurrently import together

PASSWORD = "plum-harbour-lantern"


@pytest.fixture
def user(admin, email):
    return members.add_member(admin, email, "viewer").user


@pytest.fixture
def no_users(admin):
    """Deletes all users, in a transaction that is rolled back after the test."""
    with transaction.atomic():
        User.objects.all().delete()
        yield
        transaction.set_rollback(True)


def test_a_link_can_be_looked_at_often_and_used_once(admin, user):
    token = sign_in_links.issue_link(user)

    assert sign_in_links.peek_link(token).user == sign_in_links.peek_link(token).user == user
    assert sign_in_links.use_link(token) == user
    assert audit.list_entries(admin, action="link.use").get().actor == user.email
    with pytest.raises(NotFound, match="used or has expired"):
        sign_in_links.use_link(token)


def test_of_simultaneous_uses_one_succeeds(user):
    token = sign_in_links.issue_link(user)

    assert together(*[lambda: sign_in_links.use_link(token)] * 4).count(user) == 1


def test_the_database_does_not_hold_the_token(user):
    token = sign_in_links.issue_link(user)

    assert token not in str(SignInLink.objects.filter(user=user).values().get())


def test_an_expired_link_is_refused(user):
    token = sign_in_links.issue_link(user)
    SignInLink.objects.filter(user=user).update(expires_at=timezone.now())

    with pytest.raises(NotFound):
        sign_in_links.use_link(token)


def test_a_link_sets_a_password_and_still_works_after_a_weak_one(user):
    token = sign_in_links.issue_link(user)

    with pytest.raises(Invalid, match="too short"):
        sign_in_links.use_link(token, password="short")
    sign_in_links.use_link(token, password=PASSWORD)

    assert members.get_user(user.email).check_password(PASSWORD)


def test_the_first_link_makes_an_owner_who_is_admin_of_a_new_tenant(no_users, admin, email):
    token, from_another_start = sign_in_links.issue_link(None), sign_in_links.issue_link(None)

    user = sign_in_links.use_link(token, email=email, password=PASSWORD, slug=f"{admin.tenant.slug}-new")

    assert user.is_owner
    assert user.check_password(PASSWORD)
    assert list(user.memberships.values_list("tenant__slug", "role")) == [(f"{admin.tenant.slug}-new", "admin")]
    with pytest.raises(NotFound):
        sign_in_links.peek_link(from_another_start)


def test_the_first_link_outlives_refusals_and_can_join_an_existing_tenant(no_users, admin, email):
    token = sign_in_links.issue_link(None)
    good = {"email": email, "password": PASSWORD, "slug": admin.tenant.slug}

    for field, bad in {"email": "ada", "password": None, "slug": "Not a slug"}.items():
        with pytest.raises(Invalid, match=f"^{field}: "):
            sign_in_links.use_link(token, **{**good, field: bad})

    assert sign_in_links.use_link(token, **good).memberships.get().tenant == admin.tenant


def test_the_first_link_stops_working_for_good_once_any_user_exists(no_users, admin, email):
    token = sign_in_links.issue_link(None)
    member = members.add_member(admin, email, "viewer")

    with pytest.raises(NotFound):
        sign_in_links.use_link(token, email=f"eve-{email}", password=PASSWORD)
    members.remove_member(admin, member.id)
    with pytest.raises(NotFound):
        sign_in_links.peek_link(token)
