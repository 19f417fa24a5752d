"""The table that links requests to runs. Its rows are deleted with their runs."""

import msgspec
from django.db import models
from django.db.models import Q

from handrail.wire import AssistantMessage


class Completion(models.Model):
    """One reply to a caller: the steps of a run from one request, until calls are released or the run ends."""

    id = models.CharField(primary_key=True, max_length=24)
    """Random. The caller gets it as the reply's id, and inside the id of each call."""
    scope = models.CharField(max_length=32)
    """A keyed digest of the tenant, the API key and the end user. No request with another one finds the row."""
    agent_id = models.BigIntegerField()
    conversation_id = models.BigIntegerField()
    run_id = models.BigIntegerField(db_index=True)
    parent_id = models.CharField(max_length=24, null=True)
    """The latest earlier reply that the request's history had."""
    family_id = models.BigIntegerField(null=True)
    """If the history branched from another conversation: the first conversation of all its branches."""
    history_digest = models.CharField(max_length=32)
    """Of the history as the caller sent it. The next request shows by it that the caller has only appended."""
    history_turn = models.PositiveIntegerField()
    """The turn of the conversation at which the model's history begins."""
    after_sequence = models.PositiveIntegerField()
    """The reply is made of the run's events after this one."""

    fingerprint = models.CharField(max_length=32, null=True)
    """A keyed digest of the whole request. None once no equal request may take the reply up."""
    listener = models.CharField(max_length=16, null=True)
    """The open request that waits for the reply. Only that request can be given it."""
    node_id = models.BigIntegerField(null=True)
    """The `NodeStart` of the listener's node."""

    reply = models.TextField(null=True)
    """Once the reply is released: an `AssistantMessage` as JSON, with exactly what the caller was given."""
    step = models.PositiveIntegerField(null=True)
    last_sequence = models.PositiveIntegerField(null=True)
    has_unseen_calls = models.BooleanField(default=False)
    """The model also made calls that the caller was not given: denied ones, or those of the agent's own tools."""
    text_digest = models.CharField(max_length=32, null=True)
    """A reply without calls has no id in a chat's history. It is found by this digest of its question and its text."""
    inserted_at = models.DateTimeField()

    class Meta:
        indexes = [
            models.Index(fields=["fingerprint"], condition=Q(fingerprint__isnull=False), name="completion_unreleased"),
            models.Index(fields=["text_digest"], condition=Q(text_digest__isnull=False), name="completion_by_text"),
            models.Index(fields=["family_id"], condition=Q(family_id__isnull=False), name="completion_by_family"),
        ]

    @property
    def message(self) -> AssistantMessage:
        assert self.reply is not None, "the reply is not released"
        return msgspec.json.decode(self.reply, type=AssistantMessage)
