from django.db import models

from handrail_server.tenants.models import Tenant


class ImportedTree(models.Model):
    """A root session of Tantra's, and what became of it. Its row is the lock by which two imports take turns."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, db_index=False)
    session_id = models.CharField(max_length=200)
    conversation_id = models.BigIntegerField(null=True)
    """No foreign key, so the conversation is deleted like any other. Its id is never used again."""
    last_run_id = models.BigIntegerField(null=True)
    """A later run of that conversation was made here."""
    events = models.BigIntegerField(default=0)
    """In all of the tree's journals. They only grow."""

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "session_id"], name="imported_session")]
