from typing import Any

from django.db import migrations, models

from handrail_server.tenants.migrations._makers import Makers


def fill_in(apps: Any, schema_editor: Any) -> None:
    makers = Makers(apps, schema_editor)
    rows = apps.get_model("triggers", "Hook").objects.using(makers.database)
    for row in rows.all():
        address_set_by = makers.of_latest_change("hook", row, {"token"})
        rows.filter(id=row.id).update(created_by=makers.of("hook", row), address_set_by=address_set_by)


class Migration(migrations.Migration):
    dependencies = [("triggers", "0001_initial"), ("tenants", "0003_makers_of_keys")]

    operations = [
        migrations.AddField("hook", "created_by", models.EmailField(max_length=254, null=True)),
        migrations.AddField("hook", "address_set_by", models.EmailField(max_length=254, null=True)),
        migrations.RunPython(fill_in, migrations.RunPython.noop),
    ]
