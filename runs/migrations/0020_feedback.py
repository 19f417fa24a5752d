import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0019_direct_calls"),
    ]

    operations = [
        migrations.CreateModel(
            name="Feedback",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("tenant_id", models.BigIntegerField()),
                ("agent_id", models.BigIntegerField()),
                ("agent_version", models.PositiveIntegerField()),
                ("giver", models.CharField(max_length=32)),
                ("given_by", models.TextField()),
                ("thumb", models.CharField(max_length=4)),
                ("comment", models.TextField(null=True)),
                ("inserted_at", models.DateTimeField(auto_now_add=True)),
                ("updated_at", models.DateTimeField(auto_now=True)),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="runs.run",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["tenant_id", "thumb", "run"], name="feedback_by_thumb"),
                    models.Index(fields=["agent_id", "agent_version", "thumb", "run"], name="feedback_by_version"),
                ],
                "constraints": [models.UniqueConstraint(fields=("run", "giver"), name="feedback_once")],
            },
        ),
    ]
