from django.db import models

from handrail_server.tenants.models import User


class Identity(models.Model):
    """Who a user is at the provider. An address can pass to another person there, and a subject can't."""

    user = models.ForeignKey(User, models.CASCADE, db_index=False)
    issuer = models.CharField(max_length=500)
    subject = models.CharField(max_length=255)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["issuer", "subject"], name="one_user_per_subject"),
            models.UniqueConstraint(fields=["user", "issuer"], name="one_subject_per_user"),
        ]
