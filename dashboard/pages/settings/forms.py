"""The forms of members, groups, API keys, origins and retention. The installation's pages reuse some of them."""

from collections.abc import Mapping
from typing import Any

from django import forms
from django.http import QueryDict

from handrail_server.dashboard.pages.base.forms import fields
from handrail_server.dashboard.pages.base.forms.form import Form
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.dashboard.pages.settings.presenters import ROLES
from handrail_server.integrations.retention import periods
from handrail_server.tenants.accounts import groups, members
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import parse
from handrail_server.tenants.keys.origins import list_origins
from handrail_server.tenants.models import Group, Member, Role
from handrail_server.tenants.roles import Permission


def email_field() -> fields.Field:
    return fields.Field("E-mail", widget=forms.EmailInput, placeholder="name@example.com", required=True)


class InvitationForm(Form):
    email = email_field()
    role = fields.ChoiceField("Role", [(role, role.capitalize()) for role in ROLES], initial="operator")


class KeepGrantsForm(Form):
    """The keys, hooks and notifications to keep when the person who created them loses access.

    The boxes say what to keep, not what to switch off. So anything created after the form was opened is switched off.
    """

    keep = fields.TicksField("Keep")

    @property
    def kept(self) -> list[str]:
        return list(self["keep"].data or ())


class RoleForm(KeepGrantsForm):
    """Its `role` comes from the button that is pressed."""

    role = fields.Field("Role")

    def __init__(self, member: Member, posted: QueryDict | None = None) -> None:
        super().__init__(posted, stored={"role": member.role})


class GroupForm(Form):
    name = fields.Field("Name", placeholder="finance", required=True, hint="Letters, digits, - and _.")
    description = fields.Field("Description", placeholder="Signs off payments")
    members = fields.MultiPickerField("Members", placeholder="Pick or type an e-mail address")

    def __init__(self, visit: Visit, group: Group | None, posted: QueryDict | None = None) -> None:
        super().__init__(posted, stored=groups.as_written(group).model_dump() if group else None)
        people = members.list_members(visit.actor).order_by("user__email").values_list("user__email", "role")
        self.set_choices(
            "members",
            [(email, "Viewer, who can't approve" if role == Role.VIEWER else role.title()) for email, role in people],
        )


class KeyForm(Form):
    name = fields.Field("Name", placeholder="billing-service", optional=True)
    role = fields.ChoiceField("Role")

    def __init__(self, roles: Mapping[str, str], posted: QueryDict | None = None) -> None:
        super().__init__(posted)
        self.set_choices("role", roles.items())


class OriginsForm(Form):
    origins = fields.MultiPickerField(
        "Allowed origins",
        placeholder="https://app.example.com",
        hint="Each is a scheme, a host and any port, with no path or wildcard.",
    )

    def __init__(self, visit: Visit, posted: QueryDict | None = None) -> None:
        super().__init__(posted, stored={"origins": list_origins(visit.actor)})
        self.fields["origins"].disabled = not visit.actor.may(Permission.ADMINISTER)


class RetentionForm(Form):
    conversation_days = fields.WholeNumberField(
        "Days to keep conversations",
        placeholder="For ever",
        hint="Counted from the end of a conversation's last run. Its runs, children and asks are deleted with it.",
    )
    audit_days = fields.WholeNumberField(
        "Days to keep audit entries",
        placeholder="For ever",
        hint="Entries about changes to these two settings are always kept.",
    )

    def __init__(self, visit: Visit, posted: QueryDict | None = None) -> None:
        super().__init__(posted, stored=periods.get_retention(visit.actor).model_dump())
        self.set_disabled(not visit.actor.may(Permission.ADMINISTER))

    def clean(self) -> dict[str, Any]:
        """The page counts what would be deleted before it calls the action, so the action's schema is asked here."""
        days = super().clean()
        try:
            parse(periods.Retention, days)
        except Invalid as error:
            self.add_refusal(error)
        return days
