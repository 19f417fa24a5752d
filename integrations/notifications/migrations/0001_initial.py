import django.db.models.deletion
from django.db import migrations, models

import handrail_server.tenants.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("tenants", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Webhook",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("inserted_at", models.DateTimeField(auto_now_add=True)),
                ("updated_at", models.DateTimeField(auto_now=True)),
                ("name", models.CharField(max_length=100)),
                ("kind", models.CharField(max_length=16)),
                ("sealed_url", models.TextField(null=True)),
                ("sealed_secret", models.TextField(null=True)),
                ("recipients", handrail_server.tenants.fields.JSONText(default=list)),
                ("events", handrail_server.tenants.fields.JSONText()),
                ("agent_ids", handrail_server.tenants.fields.JSONText(default=list)),
                ("remind_after", models.PositiveIntegerField()),
                ("blocked_after", models.PositiveIntegerField()),
                ("enabled", models.BooleanField()),
                ("reminded_through", models.BigIntegerField()),
                (
                    "tenant",
                    models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, to="tenants.tenant"),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Delivery",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("message_id", models.CharField(max_length=40)),
                ("event", models.CharField(max_length=20)),
                ("once", models.CharField(max_length=80, null=True)),
                ("run_id", models.BigIntegerField(null=True)),
                ("body", models.TextField()),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("sending", "Sending"),
                            ("delivered", "Delivered"),
                            ("failed", "Failed"),
                        ],
                        default="pending",
                        max_length=16,
                    ),
                ),
                ("due_at", models.BigIntegerField()),
                ("tries", models.PositiveIntegerField(default=0)),
                ("attempts", handrail_server.tenants.fields.JSONText(default=list)),
                ("inserted_at", models.DateTimeField(db_index=True)),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False, on_delete=django.db.models.deletion.CASCADE, to="tenants.tenant"
                    ),
                ),
                (
                    "webhook",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="deliveries",
                        to="notifications.webhook",
                    ),
                ),
            ],
        ),
        migrations.AddConstraint(
            model_name="webhook",
            constraint=models.UniqueConstraint(fields=("tenant", "name"), name="webhook_name"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["webhook", "-id"], name="delivery_log"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(
                condition=models.Q(("status", "pending")), fields=["webhook", "due_at"], name="delivery_pending"
            ),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(condition=models.Q(("status", "sending")), fields=["webhook"], name="delivery_sending"),
        ),
        migrations.AddIndex(
            model_name="delivery",
            index=models.Index(fields=["run_id"], name="delivery_of_run"),
        ),
        migrations.AddConstraint(
            model_name="delivery",
            constraint=models.UniqueConstraint(
                condition=models.Q(("once__isnull", False)), fields=("webhook", "once"), name="told_once"
            ),
        ),
    ]
