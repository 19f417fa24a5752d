"""Links that sign someone in once, so that no installation and no new user starts with a default password."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from handrail_server.tenants import audit, tenancy
from handrail_server.tenants.accounts import members
from handrail_server.tenants.base.errors import Invalid, NotFound
from handrail_server.tenants.base.schemas import parse
from handrail_server.tenants.base.tokens import digest, new_token
from handrail_server.tenants.models import Role, SignInLink, Tenant, User
from handrail_server.tenants.roles import Actor

LIFETIME = timedelta(hours=24)
FIRST_TENANT = "main"

_VOID = "This link has been used or has expired. Sign in, or get a new one from `handrail user link EMAIL`."


def issue_link(user: User | None) -> str:
    """The token of a link that signs `user` in or, with None, creates the installation's first admin."""
    token, now = new_token(), timezone.now()
    SignInLink.objects.filter(expires_at__lte=now).delete()
    SignInLink.objects.create(digest=digest(token), user=user, expires_at=now + LIFETIME)
    return token


def link_path(token: str) -> str:
    return f"/welcome/{token}"


def peek_link(token: str) -> SignInLink:
    """The link, left unused: mail scanners and chat previews open links too. Raises NotFound if it is void."""
    link = SignInLink.objects.select_related("user").filter(digest=digest(token), expires_at__gt=timezone.now()).first()
    if link is None or (link.user is None and User.objects.exists()):
        raise NotFound(_VOID)
    return link


def use_link(token: str, *, email: str = "", password: str | None = None, slug: str = "") -> User:
    """Use the link up, and return the user to sign in. After a refusal the link still works.

    A user's link sets `password`, if one is given. The first admin's needs `email` and `password`. They join the tenant
    `slug`, which is made if need be; without a slug, the oldest tenant or a new one called `main`.
    """
    link = peek_link(token)
    if link.user is None:
        return _create_first_admin(link, email, password, slug)
    password_hash = None if password is None else members.hash_password(password)
    with transaction.atomic():
        _use_up(link)
        if password_hash:
            link.user.password = password_hash
            link.user.save(update_fields=["password"])
        for member in link.user.memberships.select_related("tenant"):
            audit.record(members.actor_for(member), "link.use", f"member:{member.id}", set_password=bool(password_hash))
    return link.user


def _create_first_admin(link: SignInLink, email: str, password: str | None, slug: str) -> User:
    new = parse(members.NewMember, {"email": email, "role": "admin"})
    if not password:
        raise Invalid.field("password", "the first admin needs one")
    password_hash = members.hash_password(password)
    with transaction.atomic():
        # Each start prints a link of its own. Locking them all lets only one of them make an admin.
        rivals = list(SignInLink.objects.select_for_update().filter(user=None).order_by("id"))
        if link not in rivals or User.objects.exists():
            raise NotFound(_VOID)
        SignInLink.objects.filter(user=None).delete()
        tenant = tenancy.find_tenant(slug) if slug else Tenant.objects.order_by("id").first()
        tenant = tenant or tenancy.create_tenant(slug or FIRST_TENANT, by=new.email)
        user = members.add_hashed_member(Actor(tenant, Role.ADMIN, new.email), new, password_hash).user
        user.is_owner = True
        user.save(update_fields=["is_owner"])
    return user


def _use_up(link: SignInLink) -> None:
    deleted, _ = SignInLink.objects.filter(id=link.id).delete()
    if not deleted:
        raise NotFound(_VOID)
