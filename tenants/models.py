from collections.abc import Collection
from typing import Self

from django.contrib.auth.base_user import AbstractBaseUser, BaseUserManager
from django.db import models
from django.utils import timezone

from handrail.text import clean_text
from handrail_server.tenants.fields import JSONText


class Role(models.TextChoices):
    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"
    CLIENT = "client"
    WORKER = "worker"


MEMBER_ROLES = (Role.VIEWER, Role.OPERATOR, Role.ADMIN)
"""The others are for keys alone."""


class Provider(models.TextChoices):
    OPENAI = "openai", "OpenAI"
    OPENAI_COMPATIBLE = "openai-compatible", "OpenAI-compatible"
    ANTHROPIC = "anthropic", "Anthropic"
    GOOGLE = "google", "Google"
    SCRIPTED = "scripted", "Scripted"


class Timestamped(models.Model):
    inserted_at = models.DateTimeField(auto_now_add=True)
    updated_at = models.DateTimeField(auto_now=True)

    class Meta:
        abstract = True


class Tenant(Timestamped):
    slug = models.CharField(max_length=63, unique=True)
    config_version = models.BigIntegerField(default=1)
    """Raised by every change to agents, policies, vault, tools, keys or members, so that nodes drop their copies."""
    monthly_budget = models.BigIntegerField(null=True)
    """In nanodollars."""
    budget_ceiling = models.BigIntegerField(null=True)
    """The owner's limit on the month, which holds whatever the budget says."""
    suspended_at = models.DateTimeField(null=True)
    pauses = JSONText(default=list)
    """When its latest suspensions began and ended, in milliseconds."""
    is_being_deleted = models.BooleanField(default=False)
    restored_through = models.BigIntegerField(default=0)
    """Runs up to this id came out of a backup, and may have gone on after it was taken."""
    keep_conversations_days = models.PositiveIntegerField(null=True)
    keep_audit_days = models.PositiveIntegerField(null=True)
    """None keeps them for ever."""

    @property
    def spending_cap(self) -> int | None:
        return min((cap for cap in (self.monthly_budget, self.budget_ceiling) if cap is not None), default=None)


class UserManager(BaseUserManager["User"]):
    def get_by_natural_key(self, username: str | None) -> "User":
        return self.get(email=clean_text(username or "").strip().lower())


class User(AbstractBaseUser):
    email = models.EmailField(unique=True)
    """In lower case."""
    is_owner = models.BooleanField(default=False)

    objects = UserManager()
    USERNAME_FIELD = "email"


class Member(Timestamped):
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="members")
    user = models.ForeignKey(User, models.CASCADE, related_name="memberships")
    role = models.CharField(max_length=16)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "user"], name="member_once")]


class SignInLink(models.Model):
    """Works once. It signs `user` in or, with none, creates the installation's first admin."""

    digest = models.CharField(max_length=64, unique=True)
    user = models.ForeignKey(User, models.CASCADE, null=True)
    expires_at = models.DateTimeField()


class AdminIssuedLink(models.Model):
    """Works once, and only while whoever issued it stays an admin."""

    digest = models.CharField(max_length=64, unique=True)
    issued_by = models.ForeignKey(User, models.CASCADE, null=True, related_name="+")
    expires_at = models.DateTimeField()

    class Meta:
        abstract = True


class Invitation(AdminIssuedLink):
    tenant = models.ForeignKey(Tenant, models.CASCADE, db_index=False)
    email = models.EmailField()
    role = models.CharField(max_length=16)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "email"], name="invited_once")]


class PasswordReset(AdminIssuedLink):
    member = models.OneToOneField(Member, models.CASCADE, related_name="reset")
    is_from_owner = models.BooleanField(default=False)
    """Then it works however many tenants the member is in."""


class ApiKey(Timestamped):
    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, related_name="keys")
    """None for the installation's keys: an owner's, or a shared worker's."""
    name = models.CharField(max_length=100)
    role = models.CharField(max_length=16)
    digest = models.CharField(max_length=64, unique=True)
    last_four = models.CharField(max_length=4)
    created_by = models.EmailField(null=True)
    """The person who made it, or who made the key that did. An address, since it outlasts their account."""
    revoked_at = models.DateTimeField(null=True)


class Endpoint(Timestamped):
    """A way into or out of a tenant that takes no key: a hook, or a notification. See `tenants.grants`."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, db_index=False)
    name = models.CharField(max_length=100)
    enabled = models.BooleanField()
    created_by = models.EmailField(null=True)
    """As for a key."""
    address_set_by = models.EmailField(null=True)
    """Who last changed where it sends, or gave it a new token."""

    class Meta:
        abstract = True

    @property
    def makers(self) -> set[str]:
        return {email for email in (self.created_by, self.address_set_by) if email}

    @classmethod
    def set_up_by(cls, emails: Collection[str]) -> models.QuerySet[Self]:
        return cls._default_manager.filter(models.Q(created_by__in=emails) | models.Q(address_set_by__in=emails))


class Credential(Timestamped):
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="credentials")
    name = models.CharField(max_length=100)
    sealed_secret = models.TextField()
    last_four = models.CharField(max_length=4, blank=True)
    origin = models.CharField(max_length=300, blank=True)
    """Where it was first used. It goes nowhere else until it is entered again."""
    movable_until = models.DateTimeField(null=True)
    """Entering it again allows one move, and only soon after, so that a routine rotation leaves it bound."""

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "name"], name="credential_name")]


class VaultModel(Timestamped):
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="vault_models")
    name = models.CharField(max_length=100)
    provider = models.CharField(max_length=32, choices=Provider)
    model_id = models.CharField(max_length=200)
    base_url = models.CharField(max_length=2000, null=True)
    api = models.CharField(max_length=16, null=True)
    """`chat` or `responses`, for a provider that has both. None chooses by the model."""
    credential = models.ForeignKey(Credential, models.RESTRICT, null=True, related_name="vault_models")
    context_tokens = models.PositiveIntegerField(null=True)
    output_tokens = models.PositiveIntegerField(null=True)
    input_usd_per_mtok = models.CharField(max_length=24, null=True)
    output_usd_per_mtok = models.CharField(max_length=24, null=True)
    """As text, since SQLite keeps a decimal as a float."""
    max_concurrency = models.PositiveIntegerField(null=True)
    endpoint_limits = JSONText(default=dict)
    """As `handrail.wire.ModelLimits`."""
    ask_limits_at = models.BigIntegerField(null=True)
    """From when, in milliseconds, a call first asks the endpoint for those. None once it has answered."""
    script = JSONText(null=True)
    is_default = models.BooleanField(default=False)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["tenant", "name"], name="model_name"),
            models.UniqueConstraint(fields=["tenant"], condition=models.Q(is_default=True), name="one_default_model"),
        ]


class SearchEndpoint(Timestamped):
    """Where `web_search` asks."""

    tenant = models.OneToOneField(Tenant, models.CASCADE)
    provider = models.CharField(max_length=16)
    """`searxng` or `brave`."""
    url = models.CharField(max_length=2000)
    credential = models.ForeignKey(Credential, models.RESTRICT, null=True, related_name="search_endpoints")


class AuditEntry(models.Model):
    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, db_index=False)
    """None for what concerns the installation as a whole."""
    actor = models.TextField()
    action = models.CharField(max_length=64)
    target = models.TextField()
    details = JSONText(default=dict)
    inserted_at = models.DateTimeField(default=timezone.now)

    class Meta:
        indexes = [
            models.Index(fields=["tenant", "-id"], name="audit_newest"),
            models.Index(fields=["tenant", "action", "-id"], name="audit_by_action"),
            models.Index(fields=["tenant", "actor", "-id"], name="audit_by_actor"),
            models.Index(fields=["tenant", "target", "-id"], name="audit_by_target"),
        ]


class Receipt(models.Model):
    """The reply to a request, stored with what the request did, so that a repeat does nothing twice."""

    id = models.CharField(primary_key=True, max_length=64)
    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, db_index=False)
    fingerprint = models.CharField(max_length=64)
    reply = models.TextField()
    inserted_at = models.DateTimeField(default=timezone.now, db_index=True)


class NodeStart(models.Model):
    """By which nodes and commands tell whether another node has, or had, the same secrets."""

    name = models.TextField()
    signature = models.CharField(max_length=64)
    """Under the secret key."""
    samples = JSONText()
    """Under each vault key in turn."""
    expires_at = models.DateTimeField()
    """On the database's clock. A running node keeps it ahead."""
