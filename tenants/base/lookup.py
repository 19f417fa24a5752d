"""The one way to fetch a row by its id, so that foreign and missing look the same."""

from typing import TypeVar

from django.db.models import Model, QuerySet

from handrail_server.tenants.base.errors import NotFound
from handrail_server.tenants.models import Tenant

Row = TypeVar("Row", bound=Model)

MAX_ID = 2**63 - 1


def get_by_id(rows: QuerySet[Row], tenant: Tenant | None, id: int, noun: str) -> Row:
    """With no tenant, one of the installation's own."""
    if 0 < id <= MAX_ID and (row := rows.filter(tenant=tenant, id=id).first()):
        return row
    raise NotFound(f"{'This tenant' if tenant else 'The installation'} has no {noun} with that id.")
