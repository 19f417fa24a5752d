"""Whom the provider's word lets in: members, and people who hold an invitation. Nobody else gets an account."""

from typing import NamedTuple

from django.contrib.auth.hashers import make_password
from django.db import transaction

from handrail_server.integrations.oidc.models import Identity
from handrail_server.tenants import audit
from handrail_server.tenants.accounts import invitations, members, passwords
from handrail_server.tenants.base.errors import Forbidden
from handrail_server.tenants.models import User


class Claims(NamedTuple):
    issuer: str
    subject: str
    email: str
    is_verified: bool


def user_for_claims(claims: Claims) -> User:
    with transaction.atomic():
        known = Identity.objects.select_related("user").filter(issuer=claims.issuer, subject=claims.subject).first()
        user = known.user if known else _first_time(claims)
        if claims.is_verified and claims.email == user.email:
            invitations.accept_all(user)
        # A tenant's admin may have chosen the password, when adding the account or by a reset link. Whatever the person
        # joins from now on must not be open to it, or to its sessions.
        if not user.is_owner:
            passwords.remove_password(user)
        if not known:
            for member in user.memberships.select_related("tenant"):
                audit.record(members.actor_for(member), "identity.link", f"member:{member.id}", issuer=claims.issuer)
    return user


def unlink(user: User) -> bool:
    """Their next sign-in is matched by address again. Whether there was anything to undo."""
    return Identity.objects.filter(user=user).delete()[0] > 0


def _first_time(claims: Claims) -> User:
    if not claims.email or len(claims.subject) > 255:
        raise Forbidden("The provider gave no e-mail address, or no usable id, for this account.")
    if not claims.is_verified:
        raise Forbidden(f"The provider has not verified that {claims.email[:254]} is this account's address.")
    if not (User.objects.filter(email=claims.email).exists() or invitations.is_invited(claims.email)):
        raise Forbidden(f"{claims.email[:254]} is no member here, and holds no invitation. Ask an admin for one.")
    user, _ = User.objects.get_or_create(email=claims.email, defaults={"password": make_password(None)})
    identity, _ = Identity.objects.get_or_create(user=user, issuer=claims.issuer, defaults={"subject": claims.subject})
    if identity.subject != claims.subject:
        raise Forbidden(
            f"Another account at the provider has signed in as {user.email} before. "
            "If that is right, `handrail user unlink EMAIL` on the server lets this one take its place."
        )
    return user
