"""The table that remembers what has been imported, so that an import can be run again."""

from django.db import models

from handrail_server.tenants.models import Tenant


class ImportedTree(models.Model):
    """A Tantra root session and the conversation that it became.

    Two imports of one session take turns by locking this row.
    """

    tenant = models.ForeignKey(Tenant, models.CASCADE, db_index=False)
    session_id = models.CharField(max_length=200)
    conversation_id = models.BigIntegerField(null=True)
    """Not a foreign key, so that the conversation can be deleted like any other. Its id is never reused."""
    last_run_id = models.BigIntegerField(null=True)
    """The last imported run. If the conversation has a later one, it has been continued in Handrail."""
    events = models.BigIntegerField(default=0)
    """The number of events in all the tree's journals. Journals only grow, so a higher number means new history."""

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "session_id"], name="imported_session")]
