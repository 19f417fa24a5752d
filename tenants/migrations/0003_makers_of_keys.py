"""Fills in who made each key and invitation, from the audit log.

Release 0.1.0 stored no maker for those that were made through an owner key, or by an owner who was not a member of the
tenant.
"""

from typing import Any

from django.db import migrations

from handrail_server.tenants.migrations._makers import Makers


def fill_in(apps: Any, schema_editor: Any) -> None:
    makers = Makers(apps, schema_editor)
    keys, invitations, users = (
        apps.get_model("tenants", name).objects.using(makers.database) for name in ("ApiKey", "Invitation", "User")
    )
    for key in keys.filter(created_by=None).order_by("id"):  # A key is older than those made through it.
        if email := makers.of("key", key):
            keys.filter(id=key.id).update(created_by=email)
    for invitation in invitations.filter(issued_by=None):
        if user := users.filter(email=makers.of("invitation", invitation)).first():
            invitations.filter(id=invitation.id).update(issued_by=user)


class Migration(migrations.Migration):
    dependencies = [("tenants", "0002_vault_model_api")]

    operations = [migrations.RunPython(fill_in, migrations.RunPython.noop)]
