"""One-time sign-in links. With these, neither a new installation nor a new user needs a default password."""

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

_EXPIRED_MESSAGE = "This link has been used or has expired. Sign in, or get a new one from `handrail user link EMAIL`."


def issue_link(user: User | None) -> str:
    """Returns the token of a link that signs `user` in. With None, the link creates the installation's first admin."""
    token, now = new_token(), timezone.now()
    SignInLink.objects.filter(expires_at__lte=now).delete()
    SignInLink.objects.create(digest=digest(token), user=user, expires_at=now + LIFETIME)
    return token


def link_path(token: str) -> str:
    return f"/welcome/{token}"


def peek_link(token: str) -> SignInLink:
    """Looks up a link without using it, since mail scanners and chat previews open links too.

    Raises NotFound if the link no longer works.
    """
    link = SignInLink.objects.select_related("user").filter(digest=digest(token), expires_at__gt=timezone.now()).first()
    if link is None or (link.user is None and User.objects.exists()):
        raise NotFound(_EXPIRED_MESSAGE)
    return link


def use_link(token: str, *, email: str = "", password: str | None = None, slug: str = "") -> User:
    """Uses the link, and returns the user to sign in. If this fails, the link still works.

    A link for an existing user sets `password`, if one is given.

    A link for the first admin needs `email` and `password`. The admin joins the tenant `slug`, which is created if it
    doesn't exist. Without a slug, they join the oldest tenant, or a new one called `main`.
    """
    link = peek_link(token)
    if link.user is None:
        return _create_first_admin(link, email, password, slug)
    password_hash = None if password is None else members.hash_password(password)
    with transaction.atomic():
        _consume(link)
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
        # Each start of the server prints another link. Lock them all, so that only one can create the first admin.
        setup_links = list(SignInLink.objects.select_for_update().filter(user=None).order_by("id"))
        if link not in setup_links or User.objects.exists():
            raise NotFound(_EXPIRED_MESSAGE)
        SignInLink.objects.filter(user=None).delete()
        tenant = tenancy.find_tenant(slug) if slug else Tenant.objects.order_by("id").first()
        tenant = tenant or tenancy.create_tenant(slug or FIRST_TENANT, by=new.email)
        user = members.add_hashed_member(Actor(tenant, Role.ADMIN, new.email), new, password_hash).user
        user.is_owner = True
        user.save(update_fields=["is_owner"])
    return user


def _consume(link: SignInLink) -> None:
    deleted, _ = SignInLink.objects.filter(id=link.id).delete()
    if not deleted:
        raise NotFound(_EXPIRED_MESSAGE)
