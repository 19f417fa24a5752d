"""The installation is one for all tests of a process, so what a test shares or forbids is taken back after it."""

from django.db import transaction

from handrail_server.agents import installation
from handrail_server.agents.models import CatalogueTool, Installation


def reset_installation():
    with transaction.atomic():
        installation.bump_version()
        Installation.objects.update(policy=None, prices=[])
        CatalogueTool.objects.filter(tenant=None).delete()
