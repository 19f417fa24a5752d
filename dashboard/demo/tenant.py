"""The demo tenant, made once."""

from django.db import transaction

from handrail_server.agents import actions, memory, policing, skill_sources, skills
from handrail_server.dashboard.demo import cast, day
from handrail_server.dashboard.demo.shop import Shop
from handrail_server.runs import spending
from handrail_server.tenants import members, tenancy, vault
from handrail_server.tenants.models import AuditEntry, Role, User
from handrail_server.tenants.refusals import Conflict
from handrail_server.tenants.roles import Actor

SLUG = "demo"
EMAIL = "demo@example.com"

_BY = "demo"


def install(shop: Shop) -> User:
    """Make what is missing, and return the user who may sign in. The writer must be running."""
    with transaction.atomic():
        if (tenant := tenancy.find_tenant(SLUG)) is None:
            tenant = tenancy.create_tenant(SLUG, by=_BY)
            _furnish(Actor(tenant, Role.ADMIN, _BY))
    # The link that `serve` prints signs in as an admin, so it must never lead into a tenant that holds real work.
    member = tenant.members.filter(user__email=EMAIL).first()
    if not member or not AuditEntry.objects.filter(tenant=tenant, action="tenant.create", actor=_BY).exists():
        raise Conflict(f"The tenant '{SLUG}' exists, but not as --demo made it. Use another HANDRAIL_DATA_DIR.")
    actor = Actor(tenant, Role.ADMIN, _BY)
    shop.open(actor)
    day.play(actor, shop.closed)
    return member.user


def _furnish(actor: Actor) -> None:
    members.add_member(actor, EMAIL, Role.ADMIN.value)
    spending.set_budget(actor, cast.MONTHLY_USD)
    policing.update_tenant_policy(actor, cast.TENANT_POLICY)
    skills.save_skill(actor, skill_sources.from_files((path, text.encode()) for path, text in cast.SKILL.items()))
    for model in cast.MODELS:
        vault.create_model(actor, model)
    support = {agent["name"]: actions.create_agent(actor, agent) for agent in cast.AGENTS}["support"]
    actions.update_agent(actor, support.id, cast.SUPPORT_REVISED)
    memory.add_memory(actor, support.id, cast.MEMORY)
