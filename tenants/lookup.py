"""The one way to fetch a row by its id, so that foreign and missing look the same."""

from typing import TypeVar

from django.db.models import Model, QuerySet

from tenants.models import Tenant
from tenants.refusals import NotFound

Row = TypeVar("Row", bound=Model)

MAX_ID = 2**63 - 1


def find(rows: QuerySet[Row], tenant: Tenant, id: int, noun: str) -> Row:
    if 0 < id <= MAX_ID and (row := rows.filter(tenant=tenant, id=id).first()):
        return row
    raise NotFound(f"This tenant has no {noun} with that id.")
