from contextlib import nullcontext

import pytest
from cryptography.fernet import Fernet
from django.db import transaction

from agents.actions import create_agent
from integrations.notifications.webhooks import create_webhook
from integrations.triggers.hooks import save_hook
from integrations.upkeep.loading import require_no_node
from tenants.models import NodeStart
from tenants.refusals import Conflict, Unavailable
from tenants.sealing import WrongVaultKeys
from tenants.shared_secrets import (
    changed_secrets,
    enter,
    leave,
    renew,
    require_first_key_everywhere,
    require_same_first_key,
    running_nodes,
)
from tenants.vault import create_credential
from tests.support import databases

OLD, NEW = (Fernet.generate_key().decode() for _ in range(2))


@pytest.fixture(autouse=True)
def _no_other_node(database):
    with transaction.atomic():
        NodeStart.objects.all().delete()
        yield
        transaction.set_rollback(True)


def start_and_stop():
    leave(enter("second"))


def test_a_node_notices_that_the_last_one_had_other_secrets(settings):
    settings.VAULT_KEYS = [OLD]
    leave(enter("first"))
    assert changed_secrets() == []
    settings.VAULT_KEYS, settings.SECRET_KEY = [NEW, OLD], "another"
    assert changed_secrets() == ["HANDRAIL_SECRET_KEY"]
    leave(enter("second"))
    assert changed_secrets() == []
    settings.VAULT_KEYS = [OLD]
    assert changed_secrets() == ["HANDRAIL_VAULT_KEYS"]


def test_a_command_may_seal_only_under_a_key_that_the_running_nodes_have(settings):
    settings.VAULT_KEYS = [OLD]
    lease = enter("first")
    settings.VAULT_KEYS = [OLD, NEW]
    require_first_key_everywhere()
    settings.VAULT_KEYS = [NEW, OLD]
    with pytest.raises(WrongVaultKeys, match="ago: first"):
        require_first_key_everywhere()
    leave(lease)
    require_first_key_everywhere()


@pytest.mark.parametrize(
    ("own", "others", "change", "is_shut_out"),
    [
        ([OLD], [OLD, NEW], start_and_stop, False),
        ([OLD], [NEW, OLD], start_and_stop, True),
        ([OLD, NEW], [NEW, OLD], start_and_stop, False),
        ([OLD, NEW], [NEW], start_and_stop, True),
        ([OLD], [NEW, OLD], require_first_key_everywhere, True),
        ([OLD, NEW], [NEW, OLD], require_first_key_everywhere, False),
        ([OLD, NEW], [NEW, OLD], require_same_first_key, True),
        ([NEW, OLD], [NEW], require_same_first_key, False),
    ],
)
def test_a_node_that_was_away_runs_again_unless_the_keys_moved_on(settings, own, others, change, is_shut_out):
    settings.VAULT_KEYS = own
    leave(lease := enter("first"))
    settings.VAULT_KEYS = others
    change()
    settings.VAULT_KEYS = own
    with pytest.raises(WrongVaultKeys, match="other vault keys") if is_shut_out else nullcontext():
        renew(lease)
    assert running_nodes().exists() is not is_shut_out


@pytest.mark.skipif(not databases.POSTGRES, reason="SQLite takes one node")
def test_a_command_that_is_refused_shuts_no_node_out(settings):
    settings.VAULT_KEYS = [OLD]
    leave(away := enter("away"))
    enter("running")
    settings.VAULT_KEYS = [NEW, OLD]
    with pytest.raises(WrongVaultKeys, match=r"ago: running\."):
        require_same_first_key()
    renew(away)
    assert running_nodes().count() == 2


@pytest.mark.parametrize(
    "store",
    [
        lambda admin: create_credential(admin, "main", "sk-test"),
        lambda admin: save_hook(admin, None, {"name": "in", "agent_id": create_agent(admin, {"name": "helper"}).id}),
        lambda admin: create_webhook(admin, {"name": "out", "url": "https://example.com"}),
    ],
    ids=["credential", "hook", "notification"],
)
def test_no_secret_is_stored_that_a_running_node_could_not_open(settings, admin, store):
    settings.VAULT_KEYS = [NEW]
    enter("up to date")
    settings.VAULT_KEYS = [OLD]
    with pytest.raises(Unavailable, match="stores no secret"):
        store(admin)


@pytest.mark.skipif(not databases.POSTGRES, reason="On SQLite a file's lock tells")
def test_a_node_counts_as_running_before_its_hosted_worker_has_joined():
    lease = enter("starting")
    with pytest.raises(Conflict, match="A server is running"):
        require_no_node()
    leave(lease)
    require_no_node()
