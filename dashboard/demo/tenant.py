"""The demo tenant, made once."""

from django.db import transaction

from agents import actions
from dashboard.demo.cast import AGENTS, FIRST_MESSAGES, MODEL, SCRIPT
from dashboard.demo.shop import Shop
from runs.messaging import NewMessage, send_message
from runs.models import Run
from tenants import members, tenancy, vault
from tenants.models import AuditEntry, Role, User
from tenants.receipts import make_ticket
from tenants.refusals import Conflict
from tenants.roles import Actor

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
    for agent in actions.list_agents(tenant).filter(name__in=FIRST_MESSAGES):
        if not Run.objects.filter(agent=agent).exists():
            ticket = make_ticket(actor, "demo", agent.name, None)
            send_message(actor, agent.id, NewMessage(content=FIRST_MESSAGES[agent.name]), ticket)
    return member.user


def _furnish(actor: Actor) -> None:
    members.add_member(actor, EMAIL, Role.ADMIN.value)
    vault.create_model(actor, {"name": MODEL, "provider": "scripted", "script": SCRIPT})
    for agent in AGENTS:
        actions.create_agent(actor, agent)
