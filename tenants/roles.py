"""What each role may do, and the actor on whose behalf every action runs."""

from dataclasses import dataclass
from enum import Enum

from handrail_server.tenants.base.errors import Forbidden
from handrail_server.tenants.models import Role, Tenant


class Permission(Enum):
    READ = "read runs"
    SEND = "send messages"
    ANSWER = "answer questions"
    OPERATE = "cancel, retry or fork runs, steer a child, or decide calls"
    ADMINISTER = "change agents, policies, the vault, members or keys"
    INSPECT = "see credentials, members, keys or the audit log"
    READ_AGENTS = "read agents"
    SERVE = "connect a worker"


ROLE_PERMISSIONS = {
    Role.VIEWER: {Permission.READ_AGENTS, Permission.READ},
    Role.OPERATOR: {Permission.READ_AGENTS, Permission.READ, Permission.SEND, Permission.ANSWER, Permission.OPERATE},
    Role.ADMIN: set(Permission),
    Role.CLIENT: {Permission.READ_AGENTS, Permission.READ, Permission.SEND, Permission.ANSWER},
    Role.WORKER: {Permission.READ_AGENTS, Permission.SERVE},
}
_READING = (Permission.READ, Permission.READ_AGENTS, Permission.INSPECT)


@dataclass(frozen=True)
class Actor:
    tenant: Tenant
    role: Role
    name: str
    """As the audit log shows it: an e-mail address, `key:NAME`, `owner:NAME` or `cli`."""
    user_id: int | None = None
    key_id: int | None = None
    acts_for_installation: bool = False
    """It acts for the installation, so the tenant's suspension doesn't stop it."""

    def may(self, permission: Permission) -> bool:
        return permission in ROLE_PERMISSIONS[self.role] and not self._is_held_from(permission)

    def why_not(self, permission: Permission) -> str:
        if self._is_held_from(permission):
            return "This tenant is suspended, so nothing in it can be changed."
        able = " or ".join(role.value for role in Role if permission in ROLE_PERMISSIONS[role])
        return f"The {self.role.value} role can't {permission.value}. That takes the {able} role."

    def require(self, permission: Permission) -> None:
        if not self.may(permission):
            raise Forbidden(self.why_not(permission))

    def _is_held_from(self, permission: Permission) -> bool:
        return self.tenant.suspended_at is not None and not self.acts_for_installation and permission not in _READING


@dataclass(frozen=True)
class Owner:
    """Whoever runs the installation. An action that takes one needs no other check."""

    name: str
    """As the audit log shows it: an e-mail address, `owner:NAME` for a key, or `cli`."""
    user_id: int | None = None
    key_id: int | None = None

    def as_admin_of(self, tenant: Tenant) -> Actor:
        return Actor(tenant, Role.ADMIN, self.name, self.user_id, self.key_id, acts_for_installation=True)
