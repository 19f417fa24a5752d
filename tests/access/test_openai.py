"""Tries OpenAI's routes as every caller. No request here starts a run: tests/openai_api has those that do."""

from tests.access.route import each
from tests.access.table import OPENAI
from tests.access.test_table import only_the_allowed_get_through
from tests.access.test_tokens import token_of


@each(OPENAI)
def test_openai(route, home, abroad):
    strangers = [home.anonymous, home.revoked, home.people["admin"], token_of(home, home.things.agent)]
    assert {caller.tries(route, home.things).status for caller in strangers} == {401}
    assert home.shared_key.tries(route, home.things).status == 403
    assert home.mark not in abroad.keys["admin"].tries(route, home.things).text
    only_the_allowed_get_through(route, home, home.keys, home.things)
