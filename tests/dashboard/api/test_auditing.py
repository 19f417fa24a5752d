"""Every change through a simple create, update or delete route is audited. tests/access checks who may call them."""

import re

import pytest

from handrail_server.tenants.audit import list_entries
from handrail_server.tenants.base import pubsub
from tests.access import route as lines
from tests.access.table import REST

_PLAIN = re.compile(r"/api/v1/((agent|credential|model|key|member)s(/\{\2\}(/versions)?)?|audit)")

ROUTES = [
    (
        route.method,
        re.sub(r"\{\w+\}", "{id}", route.address.removeprefix("/api/v1")),
        lines.fill(route.body, {"new": "new-one"}),
        route.audits,
    )
    for route in REST
    if _PLAIN.fullmatch(route.address)
]
"""With their paths as OpenAPI writes them."""


def fill(path, ids):
    return path.format(id=ids.get(path.split("/")[1]))


@pytest.mark.parametrize(
    ("method", "path", "body", "action"),
    [pytest.param(*row, id=" ".join(row[:2])) for row in ROUTES if row[0] != "GET"],
)
def test_every_change_is_audited_and_announced(admin, api, ids, stored, method, path, body, action):
    version, heard = stored()[0], []
    stop = pubsub.subscribe(lambda message: message.tenant_id == admin.tenant.id and heard.append(message))

    api(method, fill(path, ids), body)
    stop()

    entry = list_entries(admin, by=f"key:{api.key.name}").get()
    assert (entry.action, entry.target.partition(":")[0]) == (action, path.split("/")[1].removesuffix("s"))
    assert stored()[0] == version + 1
    assert heard == [pubsub.Changed(admin.tenant.id, frozenset({"config"}))]
