"""`GET /models`: the agents that a key can name as its `model`."""

from typing import Any

from django.http import HttpRequest, JsonResponse

from handrail_server.agents.models import Agent
from handrail_server.dashboard.protocols.views import actor_of
from handrail_server.runs.completions import actions
from handrail_server.tenants.roles import Actor


def list_models(request: HttpRequest) -> JsonResponse:
    actor = actor_of(request)
    ids = [agent.id for agent in actions.usable_agents(actor).values()]
    return JsonResponse({"object": "list", "data": _models(actor, ids)})


def get_model(request: HttpRequest, name: str) -> JsonResponse:
    actor = actor_of(request)
    return JsonResponse(_models(actor, [actions.agent_for(actor, name).id])[0])


def _models(actor: Actor, agent_ids: list[int]) -> list[dict[str, Any]]:
    agents = Agent.objects.filter(id__in=agent_ids).order_by("name").values_list("name", "inserted_at")
    return [
        {"id": name, "object": "model", "created": int(inserted_at.timestamp()), "owned_by": actor.tenant.slug}
        for name, inserted_at in agents
    ]
