from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("runs", "0004_mcp_sessions")]

    operations = [
        migrations.CreateModel(
            name="ErasedRun",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("tenant_id", models.BigIntegerField()),
            ],
        ),
    ]
