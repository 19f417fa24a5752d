"""Every route, tried by every kind of caller. Those that need a running node are in tests/runs/test_access.py."""

import pytest

from dashboard.api.root import ROUTERS
from tenants import hints
from tenants.audit import list_entries
from tests.dashboard.api.conftest import Bearer
from tests.runs.test_access import ROUTES as RUN_ROUTES

ADMINS = {"admin"}
READERS = {"admin", "operator", "viewer", "client"}

ROUTES = [
    ("GET", "/agents", None, READERS | {"worker"}),
    ("POST", "/agents", {"name": "new"}, ADMINS | {"worker"}),
    ("GET", "/agents/{id}", None, READERS | {"worker"}),
    ("PUT", "/agents/{id}", {"max_steps": 5}, ADMINS),
    ("DELETE", "/agents/{id}", None, ADMINS),
    ("GET", "/agents/{id}/versions", None, READERS),
    ("GET", "/credentials", None, ADMINS),
    ("POST", "/credentials", {"name": "new", "secret": "sk-new"}, ADMINS),
    ("GET", "/credentials/{id}", None, ADMINS),
    ("PUT", "/credentials/{id}", {"secret": "sk-new"}, ADMINS),
    ("DELETE", "/credentials/{id}", None, ADMINS),
    ("GET", "/models", None, READERS),
    ("POST", "/models", {"name": "new", "provider": "scripted"}, ADMINS),
    ("GET", "/models/{id}", None, READERS),
    ("PUT", "/models/{id}", {"default": True}, ADMINS),
    ("DELETE", "/models/{id}", None, ADMINS),
    ("GET", "/keys", None, ADMINS),
    ("POST", "/keys", {"role": "admin"}, ADMINS),
    ("GET", "/keys/{id}", None, ADMINS),
    ("DELETE", "/keys/{id}", None, ADMINS),
    ("GET", "/members", None, ADMINS),
    ("POST", "/members", {"email": "new-member@example.com", "role": "admin"}, ADMINS),
    ("GET", "/members/{id}", None, ADMINS),
    ("PUT", "/members/{id}", {"role": "admin"}, ADMINS),
    ("DELETE", "/members/{id}", None, ADMINS),
    ("GET", "/audit", None, ADMINS),
]


def routes(wanted=lambda method, path: True):
    cases = [pytest.param(*route, id=" ".join(route[:2])) for route in ROUTES if wanted(*route[:2])]
    return pytest.mark.parametrize(("method", "path", "body", "allowed"), cases)


def fill(path, ids):
    return path.format(id=ids.get(path.split("/")[1]))


def test_the_table_leaves_no_route_out():
    served = {
        (method, path.replace("int:", "").replace("path:", ""))
        for router in ROUTERS
        for path, view in router.path_operations.items()
        for operation in view.operations
        for method in operation.methods
    }

    assert served == {(method, path) for method, path, *_ in ROUTES + RUN_ROUTES}


@routes()
def test_only_the_allowed_roles_get_through(admin, ids, stored, method, path, body, allowed):
    bearers = {role: Bearer(admin, role) for role in ("viewer", "operator", "client", "worker", "admin")}
    before = stored()

    assert bearers["admin"](method, fill(path, ids), body, {"Authorization": ""}).status_code == 401
    for role in bearers.keys() - allowed:
        reply = bearers[role](method, fill(path, ids), body)
        assert reply.status_code == 403
        assert reply.json()["error"].startswith(f"The {role} role can't")
    assert stored() == before
    for role in allowed:
        own = body and body | ({"name": role} if "name" in body else {})
        assert bearers[role](method, fill(path, ids), own).status_code == (201 if method == "POST" else 200)


@routes(lambda method, path: "{id}" in path)
def test_foreign_missing_and_impossible_ids_look_the_same(outsider, ids, stored, method, path, body, allowed):
    stranger, before = Bearer(outsider), stored()

    paths = [fill(path, ids), *(path.format(id=id) for id in (0, 2**62, 2**63, 10**30))]
    replies = [stranger(method, each, body) for each in paths]

    assert {(reply.status_code, reply.content) for reply in replies} == {(404, replies[0].content)}
    assert stored() == before


def test_lists_show_nothing_of_another_tenant(outsider, ids):
    stranger = Bearer(outsider)

    counts = {kind: len(stranger("GET", f"/{kind}").json()["data"]) for kind in [*ids, "audit"]}

    assert counts == {"agents": 0, "credentials": 0, "models": 0, "members": 0, "keys": 1, "audit": 1}


@routes(lambda method, path: method != "GET")
def test_every_change_is_audited_and_announced(admin, api, ids, stored, method, path, body, allowed):
    version, heard = stored()[0], []
    stop = hints.listen(admin.tenant.id, heard.append)

    api(method, fill(path, ids), body)
    stop()

    entry = list_entries(admin, by=f"key:{api.key.name}").get()
    assert entry.target.startswith(path.split("/")[1].removesuffix("s") + ":")
    assert stored()[0] == version + 1
    assert heard == [hints.Changed(admin.tenant.id, frozenset({"config"}))]
