"""What the owner sets for all tenants: a policy that none can loosen, and the prices of workers' models."""

from collections.abc import Mapping
from typing import Annotated, Any

from django.db import transaction
from django.db.models import F
from pydantic import Field

from handrail_server.agents.models import Installation
from handrail_server.agents.policy_edits import Outdated, digest_of
from handrail_server.agents.written import read_policy, with_ids, with_names
from handrail_server.policies.schema import OPEN, ROLES_OF_APPROVERS, Policy, WrittenPolicy
from handrail_server.tenants import audit, hints
from handrail_server.tenants.models import User
from handrail_server.tenants.refusals import Invalid
from handrail_server.tenants.roles import Owner
from handrail_server.tenants.strict import Name, Strict
from handrail_server.tenants.vault_schema import PerMillion


class ModelPrice(Strict):
    model: Name
    input_usd_per_mtok: PerMillion
    output_usd_per_mtok: PerMillion


class Prices(Strict):
    prices: Annotated[list[ModelPrice], Field(max_length=500)]


def stored_prices() -> Prices:
    return Prices.model_validate({"prices": Installation.objects.values_list("prices", flat=True).first() or []})


def set_prices(owner: Owner, new: Prices) -> None:
    """In place of all the earlier ones."""
    prices = new.model_dump(mode="json")["prices"]
    if len({price.model for price in new.prices}) < len(prices):
        raise Invalid.field("prices", "has a model twice. Keep only one.")
    with transaction.atomic():
        changed()
        was = stored_prices().model_dump(mode="json")["prices"]
        Installation.objects.update(prices=prices)
        audit.record_for_installation(owner.name, "prices.update", "installation", prices=prices, was=was)


def stored_policy() -> Policy:
    stored = Installation.objects.values_list("policy", flat=True).first()
    return Policy.model_validate(stored) if stored else OPEN


def update_policy(owner: Owner, data: Mapping[str, Any], digest: str | None = None) -> WrittenPolicy:
    """Change only the keys given. `digest` is of the policy that the owner saw."""
    with transaction.atomic():
        changed()
        old = stored_policy()
        if digest not in (None, digest_of(old)):
            raise Outdated([None])
        if digest_of(new := checked(data, old)) != digest_of(old):  # As JSON, in which `true` is not 1.
            Installation.objects.update(policy=new.model_dump(mode="json"))
            now, was = (with_names(each, {}).model_dump(mode="json") for each in (new, old))
            audit.record_for_installation(owner.name, "policy.update", "installation", policy=now, was=was)
    return with_names(new, {})


def checked(data: Mapping[str, Any], current: Policy) -> Policy:
    """It refuses the settings that a tenant's admin could get around, so that the owner never relies on one."""
    policy, faults = read_policy(data, with_names(current, {})), {}
    if policy.subagents.mode == "allowlist":
        faults["subagents.mode"] = ["can't be 'allowlist' here, since any tenant's admin can rename an agent"]
    if policy.limits.on_limit == "ask":
        faults["limits.on_limit"] = ["must be 'fail' here, since a tenant's admin would decide the ask"]
    owners = {*ROLES_OF_APPROVERS, *User.objects.filter(is_owner=True).values_list("email", flat=True)}
    for number, rule in enumerate(policy.rules):
        if others := [approver for approver in rule.approvers if approver not in owners]:
            why = "a tenant's admin could make an account with any other address"
            faults[f"rules.{number}.approvers"] = [f"can name roles and owners here, but not {others[0]}: {why}"]
    if faults:
        raise Invalid(faults)
    return with_ids(policy, {}, at="")


def lock() -> None:
    """Makes changes to the installation take turns, until the transaction ends."""
    Installation.objects.select_for_update().get_or_create(id=1)


def changed() -> None:
    """Call inside the transaction that changes the installation's policy, prices or shared tools."""
    lock()
    Installation.objects.update(version=F("version") + 1)
    transaction.on_commit(lambda: hints.send(hints.Changed(hints.EVERY_TENANT, frozenset({"config"}))))
