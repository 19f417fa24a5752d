"""When models were last called, as far as the daily usage tells it."""

from collections.abc import Collection
from datetime import date, timedelta

from django.db.models import Max

from handrail_server.runs.models import Usage
from handrail_server.runs.spending import today
from handrail_server.tenants.models import Tenant

DAYS = 90
"""How far back it looks."""


def last_called(tenant: Tenant, models: Collection[str]) -> dict[str, date]:
    rows = Usage.objects.filter(tenant_id=tenant.id, day__gt=today() - timedelta(days=DAYS), model__in=models)
    return dict(rows.values_list("model").annotate(last=Max("day")))
