from django.db import models

from handrail_server.tenants.fields import JSONText
from handrail_server.tenants.models import Credential, Tenant, Timestamped


class Agent(Timestamped):
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="agents")
    name = models.CharField(max_length=100)
    version = models.PositiveIntegerField(default=1)
    definition = JSONText()
    """The latest version's, as `agents.definition.Definition`."""
    policy = JSONText(default=dict)
    """As `policies.schema.Policy`."""
    by_worker = models.BooleanField(default=False)
    """A worker's key created it, so workers' keys may change it."""
    worker_policy = JSONText(null=True)
    """What a worker's key sent as `policy`, as it was written. It binds beside the admin's, so it can only tighten."""
    removed_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["tenant", "name"], condition=models.Q(removed_at=None), name="agent_name")
        ]


class AgentVersion(models.Model):
    """Never changed once written: a run keeps the version that it began with."""

    agent = models.ForeignKey(Agent, models.CASCADE, related_name="versions", db_index=False)
    number = models.PositiveIntegerField()
    definition = JSONText()
    saved_by = models.TextField()
    inserted_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["agent", "number"], name="version_number")]


class TenantPolicy(Timestamped):
    tenant = models.OneToOneField(Tenant, models.CASCADE)
    policy = JSONText()
    """As `policies.schema.Policy`."""


class Installation(models.Model):
    """At most one row."""

    version = models.BigIntegerField(default=0)
    """Raised by every change to it or its shared tools. It is added to each tenant's `config_version`."""
    policy = JSONText(null=True)
    """As `policies.schema.Policy`."""
    prices = JSONText(default=list)
    """As `agents.installation.ModelPrice`."""


class McpServer(Timestamped):
    tenant = models.ForeignKey(Tenant, models.CASCADE, db_index=False)
    name = models.CharField(max_length=100)
    url = models.CharField(max_length=2000)
    credential = models.ForeignKey(Credential, models.RESTRICT, null=True, related_name="mcp_servers")
    auth_header = models.CharField(max_length=100, null=True)
    """Carries the secret as it is. With none, the secret is a bearer token."""
    prefix = models.CharField(max_length=32, blank=True)
    timeout_seconds = models.FloatField()
    skipped = JSONText(default=list)
    """The tools of its latest list that are not in the catalogue, as `agents.mcp_tools.Skipped`."""
    listed_at = models.DateTimeField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "name"], name="mcp_server_name")]


class CatalogueTool(Timestamped):
    """A tool as its MCP server last listed it, or as the latest worker to join declared it.

    It is still offered after that worker leaves.
    """

    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, db_index=False)
    """None for a shared worker's tool."""
    name = models.CharField(max_length=64)
    description = models.TextField()
    input_schema = JSONText()
    side_effect = models.BooleanField()
    idempotent = models.BooleanField()
    requires_approval = models.BooleanField()
    server = models.ForeignKey(McpServer, models.CASCADE, null=True, related_name="tools")
    """None for a worker's tool."""
    mcp_name = models.TextField(null=True)
    """What its server calls it."""

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["tenant", "name"], name="tool_name"),
            models.UniqueConstraint(fields=["name"], condition=models.Q(tenant=None), name="shared_tool_name"),
        ]


class Skill(Timestamped):
    tenant = models.ForeignKey(Tenant, models.CASCADE, db_index=False)
    name = models.CharField(max_length=100)
    description = models.TextField()
    digest = models.CharField(max_length=64)
    """Of all its files, so that the same upload again changes nothing."""
    file_count = models.PositiveIntegerField()
    size = models.PositiveBigIntegerField()
    saved_by = models.TextField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "name"], name="skill_name")]


class SkillFile(models.Model):
    skill = models.ForeignKey(Skill, models.CASCADE, related_name="files", db_index=False)
    path = models.CharField(max_length=255)
    content = models.BinaryField()
    """As it was uploaded."""
    size = models.PositiveBigIntegerField()
    is_text = models.BooleanField()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["skill", "path"], name="skill_file_path")]


class Memory(models.Model):
    """Never changed once written.

    Its full-text index is in a hand-written migration. SQLite drops that one's triggers whenever Django rebuilds this
    table, so a migration that alters it must make them again.
    """

    tenant = models.ForeignKey(Tenant, models.CASCADE)
    agent = models.ForeignKey(Agent, models.CASCADE, related_name="memories", db_index=False)
    title = models.TextField()
    body = models.TextField()
    tags = JSONText(default=list)
    heading_words = models.TextField()
    """What is indexed of the title and the tags, by `agents.search_words`."""
    body_words = models.TextField()
    run_id = models.BigIntegerField(null=True)
    """The run that wrote it, which it outlives."""
    saved_by = models.TextField(null=True)
    """Who added it, if no run did."""
    inserted_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        indexes = [models.Index(fields=["agent", "id"], name="memories_of_agent")]
