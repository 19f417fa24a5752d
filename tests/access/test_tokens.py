"""Tries every route of the table with a token. It is refused wherever the table's `FOR_TOKENS` has no line."""

from handrail_server.dashboard.api.conventions.ninja_internals import routes_of_each_path
from handrail_server.dashboard.api.for_tokens.routes import router
from handrail_server.tenants.keys import user_tokens
from handrail_server.tenants.keys.authentication import BearerToken, authenticate
from tests.access.callers import Caller
from tests.access.route import each
from tests.access.table import AG_UI, FOR_TOKENS, INSTALLATION, REST, SOCKETS, TASKS
from tests.access.things import Things


def token_of(home, agent):
    maker = authenticate(BearerToken(home.keys["admin"].key))
    return Caller(home.url, key=user_tokens.create_token(maker, "a stranger", [agent], 600)[1])


class AnyIds(dict):
    def __missing__(self, name):
        return 1


def test_a_token_is_refused_by_every_route_that_is_not_its_own(still_home):
    for route in REST + INSTALLATION + TASKS:
        reply = token_of(still_home, 0).tries(route, AnyIds())
        is_closed = reply.status == 403 and "A token can't use this route" in reply.text
        assert is_closed == (shape_of(route.line) not in map(shape_of, FOR_TOKENS)), route


def shape_of(line):
    return ["{}" if part.startswith("{") else part for part in line.partition("?")[0].split("/")]


def test_the_table_has_every_route_of_tokens():
    assert sum(map(len, routes_of_each_path([router]))) == len(FOR_TOKENS)


@each([route for route in REST if route.line in FOR_TOKENS])
def test_a_token_reaches_nothing_that_is_not_its_users(route, home):
    things = home.things if route.method == "GET" else Things(home)
    route.filled(things)
    token = token_of(home, things.agent)
    body = {} if route.address.endswith(("/cancel", "/approve")) else route.filled(things)[1]
    reply = token.send(route.method, route.filled(things)[0], body)
    assert reply.status == FOR_TOKENS[route.line]
    assert reply.status != 200 or route.address == "/api/v1/agents" or '"data":[]' in reply.text


@each(AG_UI)
def test_a_token_speaks_ag_ui_only_with_its_own_agents(route, home):
    address, body = route.filled(home.things)
    for agent, status in ((home.things.agent, 200), (0, 404)):
        assert token_of(home, agent).send(route.method, address.partition("?")[0], body).status == status


@each([route for route in SOCKETS if route.method == "JOIN"])
def test_no_socket_takes_a_token(route, home):
    assert token_of(home, home.things.agent).opens(*route.filled(home.things)) == "HTTP 403"
