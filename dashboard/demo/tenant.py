"""Creates the demo tenant, and starts its worker and its runs."""

from django.db import transaction

from handrail_server.agents import actions
from handrail_server.agents.memory import actions as memory_actions
from handrail_server.agents.policies import tenant_policy
from handrail_server.agents.skills import actions as skill_actions
from handrail_server.agents.skills import sources as skill_sources
from handrail_server.dashboard.demo import activity, follow_up, history, seed_data
from handrail_server.dashboard.demo.shop_worker import ShopWorker
from handrail_server.runs.actions import budgets as budget_actions
from handrail_server.tenants import tenancy
from handrail_server.tenants.accounts import members
from handrail_server.tenants.base.errors import Conflict
from handrail_server.tenants.models import AuditEntry, Role, User
from handrail_server.tenants.roles import Actor
from handrail_server.tenants.vault import vault_models

SLUG = "demo"
EMAIL = "demo@example.com"

_ACTOR_NAME = "demo"


def install(shop: ShopWorker) -> User:
    """Create whatever is missing, and return the demo's user. The node's writer must already be running."""
    with transaction.atomic():
        tenant = tenancy.find_tenant(SLUG)
        is_new = tenant is None
        if tenant is None:
            tenant = tenancy.create_tenant(SLUG, by=_ACTOR_NAME)
            _seed(Actor(tenant, Role.ADMIN, _ACTOR_NAME))
    # The link that `serve` prints signs in as an admin, so it must never lead into a tenant that holds real work.
    member = tenant.members.filter(user__email=EMAIL).first()
    if not member or not AuditEntry.objects.filter(tenant=tenant, action="tenant.create", actor=_ACTOR_NAME).exists():
        raise Conflict(f"The tenant '{SLUG}' exists, but not as --demo made it. Use another HANDRAIL_DATA_DIR.")
    actor = Actor(tenant, Role.ADMIN, _ACTOR_NAME)
    shop.open(actor)
    if is_new:
        history.play(actor, shop.closed)
    history.revise_support(actor)
    activity.play(actor, shop.closed)
    if is_new:
        follow_up.play(actor, shop.closed)
    return member.user


def _seed(actor: Actor) -> None:
    members.add_member(actor, EMAIL, Role.ADMIN.value)
    budget_actions.set_budget(actor, seed_data.MONTHLY_USD)
    tenant_policy.update_tenant_policy(actor, seed_data.TENANT_POLICY)
    skill = skill_sources.from_files((path, text.encode()) for path, text in seed_data.SKILL.items())
    skill_actions.save_skill(actor, skill)
    for model in seed_data.MODELS:
        vault_models.create_model(actor, model)
    support = {agent["name"]: actions.create_agent(actor, agent) for agent in seed_data.AGENTS}["support"]
    memory_actions.add_memory(actor, support.id, seed_data.MEMORY)
