"""What a task tells the hosted worker about a web tool's call. A search's secret is unsealed for that one task."""

from typing import Any

from handrail.wire import SearchEndpoint
from handrail_server.agents.web_tools import SEARCH
from handrail_server.runs.engine.effects import ToolWork
from handrail_server.tenants.sealing import unseal
from handrail_server.workers.roster import Held


def call_target(held: Held) -> dict[str, Any]:
    if held.link.is_hosted and isinstance(work := held.task.work, ToolWork) and not work.follows_redirects:
        return {"follows_redirects": False}
    if not held.link.is_hosted or held.task.route.name != SEARCH.name or not (search := held.config.search):
        return {}
    return {
        "search": SearchEndpoint(search.provider, search.url, search.sealed_secret and unseal(search.sealed_secret))
    }
