"""What each role may do, and the actor on whose behalf every action runs."""

from dataclasses import dataclass
from enum import Enum

from tenants.models import Role, Tenant
from tenants.refusals import Forbidden


class Permission(Enum):
    READ = "read runs"
    SEND = "send messages"
    ANSWER = "answer questions"
    OPERATE = "steer or cancel runs, or decide calls"
    ADMINISTER = "change agents, policies, the vault, members or keys"
    INSPECT = "see credentials, members, keys or the audit log"
    READ_AGENTS = "read agents"
    SERVE = "connect a worker"


GRANTS = {
    Role.VIEWER: {Permission.READ_AGENTS, Permission.READ},
    Role.OPERATOR: {Permission.READ_AGENTS, Permission.READ, Permission.SEND, Permission.ANSWER, Permission.OPERATE},
    Role.ADMIN: set(Permission),
    Role.CLIENT: {Permission.READ_AGENTS, Permission.READ, Permission.SEND, Permission.ANSWER},
    Role.WORKER: {Permission.READ_AGENTS, Permission.SERVE},
}


@dataclass(frozen=True)
class Actor:
    tenant: Tenant
    role: Role
    name: str
    """As the audit log shows it: an e-mail address, `key:NAME`, or `cli`."""
    user_id: int | None = None
    key_id: int | None = None

    def may(self, permission: Permission) -> bool:
        return permission in GRANTS[self.role]

    def why_not(self, permission: Permission) -> str:
        able = " or ".join(role.value for role in Role if permission in GRANTS[role])
        return f"The {self.role.value} role can't {permission.value}. That takes the {able} role."

    def require(self, permission: Permission) -> None:
        if not self.may(permission):
            raise Forbidden(self.why_not(permission))
