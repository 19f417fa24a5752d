from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0020_feedback"),
    ]

    operations = [
        migrations.CreateModel(
            name="Completion",
            fields=[
                ("id", models.CharField(max_length=24, primary_key=True, serialize=False)),
                ("scope", models.CharField(max_length=32)),
                ("agent_id", models.BigIntegerField()),
                ("conversation_id", models.BigIntegerField()),
                ("run_id", models.BigIntegerField(db_index=True)),
                ("parent_id", models.CharField(max_length=24, null=True)),
                ("family_id", models.BigIntegerField(null=True)),
                ("history_digest", models.CharField(max_length=32)),
                ("history_turn", models.PositiveIntegerField()),
                ("after_sequence", models.PositiveIntegerField()),
                ("fingerprint", models.CharField(max_length=32, null=True)),
                ("listener", models.CharField(max_length=16, null=True)),
                ("node_id", models.BigIntegerField(null=True)),
                ("reply", models.TextField(null=True)),
                ("step", models.PositiveIntegerField(null=True)),
                ("last_sequence", models.PositiveIntegerField(null=True)),
                ("has_unseen_calls", models.BooleanField(default=False)),
                ("text_digest", models.CharField(max_length=32, null=True)),
                ("inserted_at", models.DateTimeField()),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("fingerprint__isnull", False)),
                        fields=["fingerprint"],
                        name="completion_unreleased",
                    ),
                    models.Index(
                        condition=models.Q(("text_digest__isnull", False)),
                        fields=["text_digest"],
                        name="completion_by_text",
                    ),
                    models.Index(
                        condition=models.Q(("family_id__isnull", False)),
                        fields=["family_id"],
                        name="completion_by_family",
                    ),
                ],
            },
        ),
    ]
