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
            name="Installation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("version", models.BigIntegerField(default=0)),
                ("policy", handrail_server.tenants.fields.JSONText(null=True)),
                ("prices", handrail_server.tenants.fields.JSONText(default=list)),
            ],
        ),
        migrations.CreateModel(
            name="Agent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("inserted_at", models.DateTimeField(auto_now_add=True)),
                ("updated_at", models.DateTimeField(auto_now=True)),
                ("name", models.CharField(max_length=100)),
                ("version", models.PositiveIntegerField(default=1)),
                ("definition", handrail_server.tenants.fields.JSONText()),
                ("policy", handrail_server.tenants.fields.JSONText(default=dict)),
                ("by_worker", models.BooleanField(default=False)),
                ("worker_policy", handrail_server.tenants.fields.JSONText(null=True)),
                ("removed_at", models.DateTimeField(null=True)),
                (
                    "tenant",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="agents", to="tenants.tenant"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="AgentVersion",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.PositiveIntegerField()),
                ("definition", handrail_server.tenants.fields.JSONText()),
                ("saved_by", models.TextField()),
                ("inserted_at", models.DateTimeField(auto_now_add=True)),
                (
                    "agent",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="versions",
                        to="agents.agent",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="McpServer",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("inserted_at", models.DateTimeField(auto_now_add=True)),
                ("updated_at", models.DateTimeField(auto_now=True)),
                ("name", models.CharField(max_length=100)),
                ("url", models.CharField(max_length=2000)),
                ("auth_header", models.CharField(max_length=100, null=True)),
                ("prefix", models.CharField(blank=True, max_length=32)),
                ("timeout_seconds", models.FloatField()),
                ("skipped", handrail_server.tenants.fields.JSONText(default=list)),
                ("listed_at", models.DateTimeField()),
                (
                    "credential",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="mcp_servers",
                        to="tenants.credential",
                    ),
                ),
                (
                    "tenant",
                    models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, to="tenants.tenant"),
                ),
            ],
        ),
        migrations.CreateModel(
            name="CatalogueTool",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("inserted_at", models.DateTimeField(auto_now_add=True)),
                ("updated_at", models.DateTimeField(auto_now=True)),
                ("name", models.CharField(max_length=64)),
                ("description", models.TextField()),
                ("input_schema", handrail_server.tenants.fields.JSONText()),
                ("side_effect", models.BooleanField()),
                ("idempotent", models.BooleanField()),
                ("requires_approval", models.BooleanField()),
                ("mcp_name", models.TextField(null=True)),
                (
                    "tenant",
                    models.ForeignKey(
                        db_index=False, null=True, on_delete=django.db.models.deletion.CASCADE, to="tenants.tenant"
                    ),
                ),
                (
                    "server",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tools",
                        to="agents.mcpserver",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Memory",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("title", models.TextField()),
                ("body", models.TextField()),
                ("tags", handrail_server.tenants.fields.JSONText(default=list)),
                ("heading_words", models.TextField()),
                ("body_words", models.TextField()),
                ("run_id", models.BigIntegerField(null=True)),
                ("saved_by", models.TextField(null=True)),
                ("inserted_at", models.DateTimeField(auto_now_add=True)),
                (
                    "agent",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="memories",
                        to="agents.agent",
                    ),
                ),
                ("tenant", models.ForeignKey(on_delete=django.db.models.deletion.CASCADE, to="tenants.tenant")),
            ],
        ),
        migrations.CreateModel(
            name="Skill",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("inserted_at", models.DateTimeField(auto_now_add=True)),
                ("updated_at", models.DateTimeField(auto_now=True)),
                ("name", models.CharField(max_length=100)),
                ("description", models.TextField()),
                ("digest", models.CharField(max_length=64)),
                ("file_count", models.PositiveIntegerField()),
                ("size", models.PositiveBigIntegerField()),
                ("saved_by", models.TextField()),
                (
                    "tenant",
                    models.ForeignKey(db_index=False, on_delete=django.db.models.deletion.CASCADE, to="tenants.tenant"),
                ),
            ],
        ),
        migrations.CreateModel(
            name="SkillFile",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("path", models.CharField(max_length=255)),
                ("content", models.BinaryField()),
                ("size", models.PositiveBigIntegerField()),
                ("is_text", models.BooleanField()),
                (
                    "skill",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="files",
                        to="agents.skill",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="TenantPolicy",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("inserted_at", models.DateTimeField(auto_now_add=True)),
                ("updated_at", models.DateTimeField(auto_now=True)),
                ("policy", handrail_server.tenants.fields.JSONText()),
                ("tenant", models.OneToOneField(on_delete=django.db.models.deletion.CASCADE, to="tenants.tenant")),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.AddConstraint(
            model_name="agent",
            constraint=models.UniqueConstraint(
                condition=models.Q(("removed_at", None)), fields=("tenant", "name"), name="agent_name"
            ),
        ),
        migrations.AddConstraint(
            model_name="agentversion",
            constraint=models.UniqueConstraint(fields=("agent", "number"), name="version_number"),
        ),
        migrations.AddConstraint(
            model_name="mcpserver",
            constraint=models.UniqueConstraint(fields=("tenant", "name"), name="mcp_server_name"),
        ),
        migrations.AddConstraint(
            model_name="cataloguetool",
            constraint=models.UniqueConstraint(fields=("tenant", "name"), name="tool_name"),
        ),
        migrations.AddConstraint(
            model_name="cataloguetool",
            constraint=models.UniqueConstraint(
                condition=models.Q(("tenant", None)), fields=("name",), name="shared_tool_name"
            ),
        ),
        migrations.AddIndex(
            model_name="memory",
            index=models.Index(fields=["agent", "id"], name="memories_of_agent"),
        ),
        migrations.AddConstraint(
            model_name="skill",
            constraint=models.UniqueConstraint(fields=("tenant", "name"), name="skill_name"),
        ),
        migrations.AddConstraint(
            model_name="skillfile",
            constraint=models.UniqueConstraint(fields=("skill", "path"), name="skill_file_path"),
        ),
    ]
