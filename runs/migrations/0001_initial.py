import django.db.models.deletion
from django.db import migrations, models

import handrail_server.tenants.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("agents", "0001_initial"),
        ("tenants", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Prompt",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "tenant_id", "digest", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("tenant_id", models.BigIntegerField()),
                ("digest", models.CharField(max_length=32)),
                ("body", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Usage",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "tenant_id",
                        "day",
                        "agent_id",
                        "model",
                        "writer",
                        blank=True,
                        editable=False,
                        primary_key=True,
                        serialize=False,
                    ),
                ),
                ("tenant_id", models.BigIntegerField()),
                ("day", models.DateField()),
                ("agent_id", models.BigIntegerField()),
                ("model", models.CharField(max_length=100)),
                ("writer", models.PositiveIntegerField()),
                ("requests", models.BigIntegerField()),
                ("input_tokens", models.BigIntegerField()),
                ("output_tokens", models.BigIntegerField()),
                ("cache_read_tokens", models.BigIntegerField()),
                ("cache_write_tokens", models.BigIntegerField()),
                ("cost", models.BigIntegerField()),
                ("unpriced_calls", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="Conversation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("key", models.CharField(max_length=255, null=True)),
                ("root_id", models.BigIntegerField()),
                ("run_id", models.BigIntegerField()),
                ("state", models.TextField()),
                ("wake_at", models.BigIntegerField(null=True)),
                ("inserted_at", models.DateTimeField()),
                ("updated_at", models.DateTimeField()),
                (
                    "agent",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="agents.agent",
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="tenants.tenant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "run_id", "sequence", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("run_id", models.BigIntegerField()),
                ("sequence", models.PositiveIntegerField()),
                ("conversation_id", models.BigIntegerField()),
                ("inserted_at", models.DateTimeField()),
                ("turn", models.PositiveIntegerField(null=True)),
                ("slot", models.PositiveIntegerField(null=True)),
                ("version", models.PositiveSmallIntegerField()),
                ("type", models.CharField(max_length=32)),
                ("data", models.TextField()),
                ("message", models.TextField(null=True)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("turn__isnull", False)),
                        fields=("conversation_id", "turn", "slot"),
                        name="transcript",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Holder",
            fields=[
                ("id", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("is_hosted", models.BooleanField()),
                ("worker_id", models.CharField(max_length=200)),
                ("instance_id", models.CharField(max_length=200, null=True)),
                ("attempt", models.PositiveIntegerField()),
                ("socket_id", models.CharField(max_length=32)),
                ("serves_models", models.BooleanField()),
                ("model_names", handrail_server.tenants.fields.JSONText(null=True)),
                ("tools", handrail_server.tenants.fields.JSONText()),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("connected", "Connected"),
                            ("dropped", "Dropped"),
                            ("gone", "Gone"),
                            ("stranded", "Stranded"),
                        ],
                        max_length=16,
                    ),
                ),
                ("expires_at", models.DateTimeField()),
                (
                    "tenant",
                    models.ForeignKey(null=True, on_delete=django.db.models.deletion.CASCADE, to="tenants.tenant"),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("agent_version", models.PositiveIntegerField()),
                ("parent_run_id", models.BigIntegerField(null=True)),
                ("root_run_id", models.BigIntegerField(db_index=True)),
                ("lineage", handrail_server.tenants.fields.JSONText()),
                ("name", models.CharField(max_length=100)),
                ("model", models.CharField(max_length=100)),
                ("trigger_type", models.CharField(max_length=16)),
                ("user_message", models.TextField()),
                ("context", handrail_server.tenants.fields.JSONText(null=True)),
                ("metadata", handrail_server.tenants.fields.JSONText()),
                ("limits", handrail_server.tenants.fields.JSONText(null=True)),
                ("state", models.CharField(max_length=20)),
                ("step", models.PositiveIntegerField()),
                ("last_sequence", models.PositiveIntegerField()),
                ("output", models.TextField(null=True)),
                ("error", models.TextField(null=True)),
                ("failure_reason", models.CharField(max_length=32, null=True)),
                ("retry_count", models.PositiveIntegerField()),
                ("input_tokens", models.BigIntegerField()),
                ("output_tokens", models.BigIntegerField()),
                ("requests", models.PositiveIntegerField()),
                ("tool_calls", models.PositiveIntegerField()),
                ("cost", models.BigIntegerField()),
                ("unpriced_calls", models.PositiveIntegerField()),
                ("reserved_tokens", models.BigIntegerField()),
                ("reserved_cost", models.BigIntegerField()),
                ("held_for", models.CharField(max_length=8, null=True)),
                ("trace_id", models.CharField(max_length=32)),
                ("forked_from_run_id", models.BigIntegerField(null=True)),
                ("forked_from_step", models.PositiveIntegerField(null=True)),
                ("inserted_at", models.DateTimeField()),
                ("updated_at", models.DateTimeField()),
                ("ended_at", models.DateTimeField(null=True)),
                ("imported_at", models.DateTimeField(null=True)),
                (
                    "agent",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="agents.agent",
                    ),
                ),
                (
                    "conversation",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="runs",
                        to="runs.conversation",
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="tenants.tenant",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Ask",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("root_run_id", models.BigIntegerField()),
                ("kind", models.CharField(max_length=16)),
                ("status", models.CharField(max_length=16)),
                ("tool_call_id", models.CharField(max_length=9)),
                ("question", models.TextField()),
                ("choices", handrail_server.tenants.fields.JSONText(null=True)),
                ("tool", models.CharField(max_length=64, null=True)),
                ("arguments", handrail_server.tenants.fields.JSONText(null=True)),
                ("edited_arguments", handrail_server.tenants.fields.JSONText(null=True)),
                ("reason", models.TextField(null=True)),
                ("approvers", handrail_server.tenants.fields.JSONText()),
                ("expires_at", models.DateTimeField(null=True)),
                ("answer", models.TextField(null=True)),
                ("decided_by", models.TextField(null=True)),
                ("on_behalf_of", models.TextField(null=True)),
                ("decided_at", models.DateTimeField(null=True)),
                ("inserted_at", models.DateTimeField()),
                (
                    "tenant",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="tenants.tenant",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="asks",
                        to="runs.run",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Task",
            fields=[
                ("id", models.CharField(max_length=80, primary_key=True, serialize=False)),
                ("tenant_id", models.BigIntegerField()),
                ("kind", models.CharField(max_length=8)),
                ("name", models.CharField(max_length=100)),
                ("run_id", models.BigIntegerField(null=True)),
                ("conversation_id", models.BigIntegerField(null=True)),
                ("root_id", models.BigIntegerField(null=True)),
                ("work", models.TextField()),
                ("priority", models.SmallIntegerField()),
                ("reserved", models.BigIntegerField()),
                ("terms", models.CharField(max_length=8)),
                ("holder_id", models.CharField(max_length=32, null=True)),
                ("result", models.TextField(null=True)),
                ("inserted_at", models.DateTimeField()),
            ],
            options={
                "indexes": [
                    models.Index(
                        condition=models.Q(("holder_id", None)),
                        fields=["tenant_id", "kind", "name", "-priority", "inserted_at"],
                        name="task_queue",
                    ),
                    models.Index(
                        condition=models.Q(("holder_id__isnull", False)), fields=["holder_id"], name="task_held"
                    ),
                ],
            },
        ),
        migrations.AddIndex(
            model_name="conversation",
            index=models.Index(
                condition=models.Q(("wake_at__isnull", False)), fields=["wake_at"], name="conversation_timer"
            ),
        ),
        migrations.AddConstraint(
            model_name="conversation",
            constraint=models.UniqueConstraint(fields=("agent", "key"), name="conversation_key"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["tenant", "-id"], name="run_newest"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["tenant", "state", "-id"], name="run_by_state"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["agent", "-id"], name="run_by_agent"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("parent_run_id__isnull", True)),
                fields=["agent", "tenant", "state", "-id"],
                name="agent_roots",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("parent_run_id__isnull", False)),
                fields=["agent", "tenant", "state", "-id"],
                name="agent_children",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("held_for__isnull", False)), fields=["root_run_id"], name="run_held"
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(
                condition=models.Q(("forked_from_run_id__isnull", False)),
                fields=["forked_from_run_id", "-id"],
                name="run_forks",
            ),
        ),
        migrations.AddIndex(
            model_name="ask",
            index=models.Index(fields=["tenant", "status", "id"], name="ask_by_status"),
        ),
        migrations.AddIndex(
            model_name="ask",
            index=models.Index(condition=models.Q(("status", "open")), fields=["root_run_id"], name="ask_open_in_tree"),
        ),
        migrations.AddIndex(
            model_name="ask",
            index=models.Index(
                condition=models.Q(("status", "open"), _negated=True),
                fields=["tenant", "-decided_at", "-id"],
                name="ask_decided",
            ),
        ),
    ]
