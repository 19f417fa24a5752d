import django.db.models.deletion
from django.db import migrations, models

import handrail_server.tenants.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("agents", "0008_pauses"),
        ("tenants", "0014_bound_keys"),
    ]

    operations = [
        migrations.CreateModel(
            name="Eval",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("agent_version", models.PositiveIntegerField()),
                ("changes", handrail_server.tenants.fields.JSONText()),
                ("definition", handrail_server.tenants.fields.JSONText()),
                ("policy", handrail_server.tenants.fields.JSONText(null=True)),
                ("model", models.CharField(max_length=100)),
                ("control_model", models.CharField(max_length=100, null=True)),
                ("judge", models.CharField(max_length=100, null=True)),
                ("ignore", handrail_server.tenants.fields.JSONText()),
                ("max_cost", models.BigIntegerField(null=True)),
                ("estimate", handrail_server.tenants.fields.JSONText()),
                ("case_count", models.PositiveIntegerField()),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("running", "Running"),
                            ("completed", "Completed"),
                            ("cancelled", "Cancelled"),
                            ("capped", "Capped"),
                            ("failed", "Failed"),
                        ],
                        default="running",
                        max_length=16,
                    ),
                ),
                ("error", models.TextField(null=True)),
                ("totals", handrail_server.tenants.fields.JSONText()),
                ("settled_cost", models.BigIntegerField(default=0)),
                ("revision", models.PositiveBigIntegerField(default=0)),
                ("started_by", models.TextField()),
                ("inserted_at", models.DateTimeField()),
                ("updated_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
                ("agent", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="agents.agent")),
                (
                    "tenant",
                    models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, to="tenants.tenant"),
                ),
            ],
        ),
        migrations.CreateModel(
            name="EvalCase",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("run_id", models.BigIntegerField(db_index=True)),
                (
                    "status",
                    models.CharField(
                        choices=[("pending", "Pending"), ("open", "Open"), ("done", "Done")],
                        default="pending",
                        max_length=8,
                    ),
                ),
                ("last_sequence", models.PositiveIntegerField(null=True)),
                ("last_step", models.PositiveIntegerField(default=0)),
                ("outcome", models.CharField(max_length=8, null=True)),
                ("control_outcome", models.CharField(max_length=8, null=True)),
                ("error", models.TextField(null=True)),
                ("report", handrail_server.tenants.fields.JSONText(null=True)),
                (
                    "eval",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="cases",
                        to="evals.eval",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="EvalCall",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("role", models.CharField(max_length=16)),
                ("step", models.PositiveIntegerField()),
                ("model", models.CharField(max_length=100)),
                ("question", models.TextField(null=True)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting"),
                            ("sent", "Sent"),
                            ("failed", "Failed"),
                            ("answered", "Answered"),
                            ("abandoned", "Abandoned"),
                        ],
                        default="waiting",
                        max_length=10,
                    ),
                ),
                ("task_id", models.CharField(max_length=80, null=True)),
                ("reserved", models.BigIntegerField(default=0)),
                ("due_at", models.BigIntegerField(default=0)),
                ("failures", models.PositiveSmallIntegerField(default=0)),
                ("losses", models.PositiveSmallIntegerField(default=0)),
                ("needs_fewer_tokens", models.BooleanField(default=False)),
                ("failure", handrail_server.tenants.fields.JSONText(null=True)),
                ("reply", handrail_server.tenants.fields.JSONText(null=True)),
                ("cost", models.BigIntegerField(default=0)),
                (
                    "case",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="calls",
                        to="evals.evalcase",
                    ),
                ),
            ],
        ),
        migrations.AddIndex(
            model_name="eval",
            index=models.Index(fields=["tenant", "-id"], name="eval_newest"),
        ),
        migrations.AddIndex(
            model_name="eval",
            index=models.Index(condition=models.Q(("status", "running")), fields=["tenant"], name="eval_running"),
        ),
        migrations.AddIndex(
            model_name="evalcase",
            index=models.Index(fields=["eval", "status", "id"], name="eval_case_by_status"),
        ),
        migrations.AddConstraint(
            model_name="evalcase",
            constraint=models.UniqueConstraint(fields=("eval", "run_id"), name="eval_case_once"),
        ),
        migrations.AddConstraint(
            model_name="evalcall",
            constraint=models.UniqueConstraint(fields=("case", "role", "step"), name="eval_call_once"),
        ),
    ]
