"""Tries every route of the table with a key that is bound to an agent. Only the protocols take it."""

from handrail_server.agents import keys
from handrail_server.dashboard.protocols.mounts import is_protocol_path
from handrail_server.tenants.keys.authentication import BearerToken, authenticate
from tests.access.callers import Caller
from tests.access.route import each
from tests.access.table import AG_UI, FOR_BOUND_KEYS, INSTALLATION, REST, SOCKETS, TABLE, TASKS
from tests.access.test_tokens import AnyIds


def bound_key_of(home):
    admin = authenticate(BearerToken(home.keys["admin"].key))
    return Caller(home.url, key=keys.create_key(admin, None, "client", home.things.agent)[1])


def test_a_bound_key_is_refused_by_every_route_that_is_not_its_own(changing_home):
    caller = bound_key_of(changing_home)
    protocols = [route for route in TABLE if is_protocol_path(route.address) and route.method != "OPTIONS"]
    for route in REST + INSTALLATION + TASKS + protocols:
        things = changing_home.things if route in AG_UI else AnyIds()
        address, body = route.filled(things)
        if route.address.startswith("/openai/") and body:
            body = {}  # A bound key ignores `model`, so a whole request would wait for the agent's reply.
        status = caller.send(route.method, address, body).status
        assert (status in (401, 403)) != route.address.startswith(FOR_BOUND_KEYS), (route, status)
    assert caller.send("GET", "/metrics").status in (401, 403, 404)


@each([route for route in SOCKETS if route.method == "JOIN"])
def test_no_socket_takes_a_bound_key(route, home):
    assert bound_key_of(home).opens(*route.filled(home.things)) == "HTTP 403"
