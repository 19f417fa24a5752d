"""Routes for a tenant's members and invitations, and for the installation's owners."""

from datetime import datetime
from typing import Annotated, Literal

from django.conf import settings
from django.urls import reverse
from ninja import Query, Router, Schema
from pydantic import Field

from handrail_server.dashboard.api.conventions.authentication import OwnerKey, OwnerRequest, Request
from handrail_server.dashboard.api.conventions.idempotency import idempotent
from handrail_server.dashboard.api.conventions.paging import OptionalPaging, Page, paginate
from handrail_server.dashboard.api.conventions.responses import Data, Deleted
from handrail_server.tenants import models, owner_actions
from handrail_server.tenants.accounts import invitations, members
from handrail_server.tenants.base.schemas import ResponseSchema, TimestampedSchema
from handrail_server.tenants.roles import Permission

router = Router(tags=["members"])


class Member(TimestampedSchema):
    email: str
    role: models.Role


class Owner(ResponseSchema):
    id: int
    email: str


class Grant(ResponseSchema):
    """A key, notification or hook that a person created, and that still works."""

    target: Annotated[str, Field(description="Such as `key:3`, `webhook:2` or `hook:5`.")]
    name: str
    role: Annotated[str | None, Field(description="The role, if the grant is a key.")]
    tenant: Annotated[str | None, Field(description="The tenant's slug. Null for the installation's own keys.")]


class Removed(Deleted):
    switched_off: list[Grant]
    kept: list[Grant]


_Keep = Annotated[list[str], Field(description="The `target` of each grant that should keep working.")]


class RoleChange(members.MemberRole):
    revoke_keys: bool = True
    keep: _Keep = []


class OwnerRemoval(Schema):
    keep: _Keep = []


class MemberRemoval(OwnerRemoval):
    revoke_keys: bool = True


class NewInvitation(members.MemberRole):
    email: str


class Invitation(TimestampedSchema):
    email: str
    role: models.Role
    expires_at: datetime


class CreatedInvitation(Invitation):
    url: Annotated[str, Field(description="A single-use link, shown only now. Handrail does not send it.")]


@router.get("/members", response=Page[Member])
def list_members(request: Request, paging: Query[OptionalPaging]) -> Page[Member]:
    rows, meta = paginate(members.list_members(request.auth), paging)
    return Page(data=[_serialize_member(row) for row in rows], meta=meta)


@router.post("/members", response={201: Data[Member]})
@idempotent
def add_member(request: Request, body: members.NewMember) -> Data[Member]:
    """`password` is only for a new user, and is refused for an existing one.

    To let people choose their own password, invite them instead.
    """
    return Data(data=_serialize_member(members.add_member(request.auth, body.email, body.role, body.password)))


@router.get("/members/{int:id}", response=Data[Member])
def get_member(request: Request, id: int) -> Data[Member]:
    request.auth.require(Permission.INSPECT)
    return Data(data=_serialize_member(members.get_member(request.auth.tenant, id)))


@router.put("/members/{int:id}", response=Data[Member])
def change_member_role(request: Request, id: int, body: RoleChange) -> Data[Member]:
    """A demotion switches off the member's grants that exceed the new role, except those in `keep`.

    Returns 409 for the last admin.
    """
    return Data(data=_serialize_member(members.change_role(request.auth, id, body.role, body.revoke_keys, body.keep)))


@router.delete("/members/{int:id}", response=Removed)
def remove_member(request: Request, id: int, query: Query[MemberRemoval]) -> Removed:
    """Also switches off the member's grants, except those in `keep`. `revoke_keys=false` keeps all of their keys.

    Returns 409 for the last admin.
    """
    _, outcome = members.remove_member(request.auth, id, query.revoke_keys, query.keep)
    return Removed.model_validate(outcome._asdict())


@router.get("/members/{int:id}/grants", response=Data[list[Grant]])
def list_member_grants(
    request: Request, id: int, role: Literal["viewer", "operator", "admin"] | None = None
) -> Data[list[Grant]]:
    """The grants that removing the member would switch off. With `role`, those that a change to that role would."""
    return Data(data=[Grant.model_validate(grant) for grant in members.list_grants(request.auth, id, role)])


@router.get("/installation/owners", response=Data[list[Owner]], auth=OwnerKey(), tags=["installation"])
def list_owners(request: OwnerRequest) -> Data[list[Owner]]:
    return Data(data=[Owner.model_validate(user) for user in owner_actions.list_owners(request.auth)])


@router.get("/installation/owners/{int:id}/grants", response=Data[list[Grant]], auth=OwnerKey(), tags=["installation"])
def list_owner_grants(request: OwnerRequest, id: int) -> Data[list[Grant]]:
    """The grants that removing the owner would switch off, in every tenant and in the installation."""
    found = owner_actions.list_grants(request.auth, owner_actions.get_owner(request.auth, id))
    return Data(data=[Grant.model_validate(grant) for grant in found])


@router.delete("/installation/owners/{int:id}", response=Removed, auth=OwnerKey(), tags=["installation"])
def remove_owner(request: OwnerRequest, id: int, query: Query[OwnerRemoval]) -> Removed:
    """Switches off the owner's grants, except those in `keep`. The person stays a member of their tenants.

    Returns 409 for the last owner.
    """
    outcome = owner_actions.remove_owner(request.auth, owner_actions.get_owner(request.auth, id), query.keep)
    return Removed.model_validate(outcome._asdict())


@router.get("/invitations", response=Page[Invitation])
def list_invitations(request: Request, paging: Query[OptionalPaging]) -> Page[Invitation]:
    rows, meta = paginate(invitations.list_invitations(request.auth), paging)
    return Page(data=[_serialize_invitation(row) for row in rows], meta=meta)


@router.post("/invitations", response={201: Data[CreatedInvitation]})
@idempotent
def invite_member(request: Request, body: NewInvitation) -> Data[CreatedInvitation]:
    """The person accepts by opening the link, or by signing in through OpenID Connect with that e-mail address."""
    row, token = invitations.invite(request.auth, body.email, body.role)
    url = settings.OWN_URL + reverse("join", args=[token])
    return Data(data=CreatedInvitation(**dict(_serialize_invitation(row)), url=url))


@router.delete("/invitations/{int:id}", response=Deleted)
def revoke_invitation(request: Request, id: int) -> Deleted:
    invitations.revoke_invitation(request.auth, id)
    return Deleted()


def _serialize_member(member: models.Member) -> Member:
    return Member(
        **dict(TimestampedSchema.model_validate(member)), email=member.user.email, role=models.Role(member.role)
    )


def _serialize_invitation(row: models.Invitation) -> Invitation:
    created_at = row.expires_at - invitations.LIFETIME
    stored = {name: getattr(row, name) for name in ("id", "email", "role", "expires_at")}
    return Invitation(**stored, inserted_at=created_at, updated_at=created_at)
