"""Tries `/mcp` as every caller. Only a key that is bound to an agent gets in."""

from dataclasses import replace

from handrail_server.agents.keys import create_key
from tests.access.route import each
from tests.access.table import MCP
from tests.access.test_tokens import token_of


@each(MCP)
def test_mcp(route, home):
    bound = replace(home.anonymous, key=create_key(home.admin, None, "client", home.things.agent)[1])
    strangers = [home.anonymous, home.revoked, home.people["admin"], token_of(home, home.things.agent)]
    assert {caller.tries(route, home.things).status for caller in strangers} == {401}
    unbound = [*home.keys.values(), home.owners_key, home.shared_key]
    assert {caller.tries(route, home.things).status for caller in unbound} == {403}

    reply = bound.tries(route, home.things)
    assert (reply.status, "handrail_call_status" in reply.text) == (200, True)
