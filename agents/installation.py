"""Settings that the owner makes for all tenants: a policy that no tenant can loosen, and prices of workers' models."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any

from django.db import transaction
from django.db.models import F
from pydantic import Field

from handrail_server.agents.models import Installation
from handrail_server.agents.policies.references import ReferenceChecker
from handrail_server.agents.serializers import parse_policy, with_agent_ids, with_agent_names
from handrail_server.policies.schema import APPROVER_ROLES, GROUP_PREFIX, OPEN_POLICY, USER, Policy, WrittenPolicy
from handrail_server.tenants import audit
from handrail_server.tenants.base import pubsub
from handrail_server.tenants.base.errors import Invalid
from handrail_server.tenants.base.schemas import Name, StrictSchema
from handrail_server.tenants.models import User
from handrail_server.tenants.roles import Owner
from handrail_server.tenants.vault.schema import UsdPerMillionTokens


class ModelPrice(StrictSchema):
    model: Name
    input_usd_per_mtok: UsdPerMillionTokens
    output_usd_per_mtok: UsdPerMillionTokens


class Prices(StrictSchema):
    prices: Annotated[list[ModelPrice], Field(max_length=500)]


def stored_prices() -> Prices:
    return Prices.model_validate({"prices": Installation.objects.values_list("prices", flat=True).first() or []})


def set_prices(owner: Owner, new: Prices) -> None:
    """Replaces the whole list of prices."""
    prices = new.model_dump(mode="json")["prices"]
    if len({price.model for price in new.prices}) < len(prices):
        raise Invalid.field("prices", "has a model twice. Keep only one.")
    with transaction.atomic():
        bump_version()
        was = stored_prices().model_dump(mode="json")["prices"]
        Installation.objects.update(prices=prices)
        audit.record_for_installation(owner.name, "prices.update", "installation", prices=prices, was=was)


def stored_policy() -> Policy:
    stored = Installation.objects.values_list("policy", flat=True).first()
    return Policy.model_validate(stored) if stored else OPEN_POLICY


def update_policy(owner: Owner, data: Mapping[str, Any]) -> WrittenPolicy:
    """Changes only the given keys."""
    with transaction.atomic():
        bump_version()
        old = stored_policy()
        # They are compared as JSON, because Python takes `true` and 1 as equal.
        if (new := validate_policy(data, old)).model_dump_json() != old.model_dump_json():
            Installation.objects.update(policy=new.model_dump(mode="json"))
            now, was = (with_agent_names(each, {}).model_dump(mode="json") for each in (new, old))
            audit.record_for_installation(owner.name, "policy.update", "installation", policy=now, was=was)
    return with_agent_names(new, {})


def validate_policy(data: Mapping[str, Any], current: Policy) -> Policy:
    """Returns `current` with the keys of `data` changed.

    Settings that a tenant's admin could get around are rejected, so that the owner never relies on one.
    """
    policy, errors = parse_policy(data, with_agent_names(current, {})), {}
    if policy.subagents.mode == "allowlist":
        errors["subagents.mode"] = ["can't be 'allowlist' here, since any tenant's admin can rename an agent"]
    if policy.limits.on_limit == "ask":
        errors["limits.on_limit"] = ["must be 'fail' here, since a tenant's admin would decide the ask"]
    allowed_approvers = {*APPROVER_ROLES, *User.objects.filter(is_owner=True).values_list("email", flat=True)}
    for number, rule in enumerate(policy.rules):
        if others := [approver for approver in rule.approvers if approver not in allowed_approvers]:
            why = "a tenant's admin could make an account with any other address"
            why = "a tenant's admin chooses who is in a group" if others[0].startswith(GROUP_PREFIX) else why
            why = "a tenant's keys can act for any of its users" if others[0] == USER else why
            errors[f"rules.{number}.approvers"] = [f"can name roles and owners here, but not {others[0]}: {why}"]
    if errors:
        raise Invalid(errors)
    ReferenceChecker(None).require_known(policy.model_dump(mode="json"), current.model_dump(mode="json"), at="")
    return with_agent_ids(policy, {}, at="")


def lock() -> None:
    """Locks the installation's row until the transaction ends, so that changes to it happen one at a time."""
    Installation.objects.select_for_update().get_or_create(id=1)


@contextmanager
def locked() -> Iterator[None]:
    """A transaction in which nobody else can change the installation. Read, merge and save an edit inside it."""
    with transaction.atomic():
        lock()
        yield


def bump_version() -> None:
    """Makes nodes reload. Call it in the transaction that changes the installation's policy, prices or tools."""
    lock()
    Installation.objects.update(version=F("version") + 1)
    pubsub.announce_config(pubsub.EVERY_TENANT)
