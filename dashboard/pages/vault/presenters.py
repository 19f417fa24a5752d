"""The limits and prices that hold for a vault model, and where each comes from."""

from datetime import date
from typing import NamedTuple

from django.db.models import Prefetch, prefetch_related_objects

from handrail.wire import Usage
from handrail_server.agents.config.cache import stored_model_spec
from handrail_server.agents.config.model_specs import LimitSource, ModelSpec
from handrail_server.dashboard.pages.base.visit import Visit
from handrail_server.runs.queries import usage as usage_queries
from handrail_server.tenants.base import clock
from handrail_server.tenants.base.money import format_dollars, to_nanos
from handrail_server.tenants.models import Credential, VaultModel

_SOURCES: dict[LimitSource, str] = {
    "vault": "Set here",
    "endpoint": "From the endpoint",
    "catalogue": "From the catalogue",
    "default": "Assumed",
}
_SAMPLE = 1000
"""Tokens. So few that a price with tiers gives its first."""


class Fact(NamedTuple):
    label: str
    value: str
    source: str
    is_missing: bool = False


def model_facts(model: VaultModel) -> list[Fact]:
    terms, most = stored_model_spec(model), model.max_concurrency
    return [
        Fact("Context window", f"{terms.context.tokens:,}", _SOURCES[terms.context.source]),
        Fact("Output limit", f"{terms.output.tokens:,}", _SOURCES[terms.output.source]),
        _price(terms),
        Fact("Calls at once", f"{most:,}" if most else "No limit", _SOURCES["vault"] if most else ""),
    ]


def _price(terms: ModelSpec) -> Fact:
    label = "Per million tokens"
    if terms.price_source == "unpriced":
        return Fact(label, "Unpriced", "Refused under a budget", is_missing=True)
    own = terms.price.usd_per_mtok
    per_input, per_output = map(to_nanos, own) if own else _listed_prices(terms)
    source = _SOURCES[terms.price_source]
    return Fact(label, f"{format_dollars(per_input)} in, {format_dollars(per_output)} out", source)


def _listed_prices(terms: ModelSpec) -> list[int]:
    now = clock.now_ms()
    per_call, *samples = (terms.price.cost(each, now) or 0 for each in (Usage(), Usage(_SAMPLE, 0), Usage(0, _SAMPLE)))
    return [(sample - per_call) * (1_000_000 // _SAMPLE) for sample in samples]


class Dependant(NamedTuple):
    icon: str
    kind: str
    name: str
    url: str


class ShownCredential(NamedTuple):
    row: Credential
    dependants: list[Dependant]
    last_use: str
    """Empty if no model uses it, since only models' calls are recorded by day."""


def show_credentials(visit: Visit, credentials: list[Credential]) -> list[ShownCredential]:
    models = Prefetch("vault_models", VaultModel.objects.only("name", "credential").order_by("name"))
    prefetch_related_objects(credentials, models, "mcp_servers", "search_endpoints")
    names = [model.name for credential in credentials for model in credential.vault_models.all()]
    called, today = usage_queries.last_called(visit.tenant, names), usage_queries.today()
    return [ShownCredential(each, _dependants(visit, each), _last_use(each, called, today)) for each in credentials]


def _dependants(visit: Visit, credential: Credential) -> list[Dependant]:
    models, servers = credential.vault_models.all(), credential.mcp_servers.all()
    return [
        *(Dependant("model", "Model", each.name, visit.url("model", each.id)) for each in models),
        *(Dependant("tool", "MCP server", each.name, visit.url("mcp-server", each.id)) for each in servers),
        *(Dependant("search", "", "Web search", visit.url("web-search")) for _ in credential.search_endpoints.all()),
    ]


def _last_use(credential: Credential, called: dict[str, date], today: date) -> str:
    if not (models := credential.vault_models.all()):
        return ""
    last = max(called.get(model.name, date.min) for model in models)
    # A call from before the credential was entered went out with another.
    if last < (added := credential.inserted_at.date()):
        return (
            "No model call yet"
            if (today - added).days < usage_queries.LAST_CALLED_DAYS
            else f"No model call in {usage_queries.LAST_CALLED_DAYS} days"
        )
    return "Last model call " + {0: "today", 1: "yesterday"}.get((today - last).days, f"on {last.day} {last:%b}")
