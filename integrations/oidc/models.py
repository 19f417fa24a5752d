"""The table that links users to their accounts at the provider."""

from django.db import models

from handrail_server.tenants.models import User


class Identity(models.Model):
    """A user's account at the provider. Unlike an e-mail address, a `subject` is never given to another person."""

    user = models.ForeignKey(User, models.CASCADE, db_index=False)
    issuer = models.CharField(max_length=500)
    subject = models.CharField(max_length=255)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["issuer", "subject"], name="one_user_per_subject"),
            models.UniqueConstraint(fields=["user", "issuer"], name="one_subject_per_user"),
        ]
