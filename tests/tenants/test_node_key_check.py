"""Nodes and commands refuse to go on when their vault keys conflict."""

from contextlib import nullcontext

import pytest
from cryptography.fernet import Fernet
from django.db import connection, transaction

from handrail_server.agents.actions import create_agent
from handrail_server.integrations.backups.loading import require_no_node
from handrail_server.integrations.notifications.webhooks import create_webhook
from handrail_server.integrations.triggers.hooks import rotate_token, save_hook
from handrail_server.tenants.base.encryption import WrongVaultKeys
from handrail_server.tenants.base.errors import Conflict, Unavailable
from handrail_server.tenants.models import NodeStart
from handrail_server.tenants.vault import node_key_check
from handrail_server.tenants.vault.credentials import create_credential
from handrail_server.tenants.vault.node_key_check import (
    changed_secrets,
    end_node_lease,
    register_node,
    renew_node_lease,
    require_nodes_can_decrypt,
    require_ready_for_rotation,
    running_nodes,
)
from tests.support import databases

OLD, NEW = (Fernet.generate_key().decode() for _ in range(2))


@pytest.fixture(autouse=True)
def _no_other_node(database):
    with transaction.atomic():
        NodeStart.objects.all().delete()
        yield
        transaction.set_rollback(True)


def start_and_stop():
    end_node_lease(register_node("second"))


def test_a_node_notices_that_the_last_one_had_other_secrets(settings):
    settings.VAULT_KEYS = [OLD]
    end_node_lease(register_node("first"))
    assert changed_secrets() == []
    settings.VAULT_KEYS, settings.SECRET_KEY = [NEW, OLD], "another"
    assert changed_secrets() == ["HANDRAIL_SECRET_KEY"]
    end_node_lease(register_node("second"))
    assert changed_secrets() == []
    settings.VAULT_KEYS = [OLD]
    assert changed_secrets() == ["HANDRAIL_VAULT_KEYS"]


def test_a_command_may_encrypt_only_with_a_key_that_the_running_nodes_have(settings):
    settings.VAULT_KEYS = [OLD]
    lease = register_node("first")
    settings.VAULT_KEYS = [OLD, NEW]
    require_nodes_can_decrypt()
    settings.VAULT_KEYS = [NEW, OLD]
    with pytest.raises(WrongVaultKeys, match="ago: first"):
        require_nodes_can_decrypt()
    end_node_lease(lease)
    require_nodes_can_decrypt()


@pytest.mark.parametrize(
    ("own", "others", "change", "is_shut_out"),
    [
        ([OLD], [OLD, NEW], start_and_stop, False),
        ([OLD], [NEW, OLD], start_and_stop, True),
        ([OLD, NEW], [NEW, OLD], start_and_stop, False),
        ([OLD, NEW], [NEW], start_and_stop, True),
        ([OLD], [NEW, OLD], require_nodes_can_decrypt, True),
        ([OLD, NEW], [NEW, OLD], require_nodes_can_decrypt, False),
        ([OLD, NEW], [NEW, OLD], require_ready_for_rotation, True),
        ([NEW, OLD], [NEW], require_ready_for_rotation, False),
    ],
)
def test_a_node_that_was_away_runs_again_unless_the_keys_moved_on(settings, own, others, change, is_shut_out):
    settings.VAULT_KEYS = own
    end_node_lease(lease := register_node("first"))
    settings.VAULT_KEYS = others
    change()
    settings.VAULT_KEYS = own
    with pytest.raises(WrongVaultKeys, match="other vault keys") if is_shut_out else nullcontext():
        renew_node_lease(lease)
    assert running_nodes().exists() is not is_shut_out


@pytest.mark.skipif(not databases.POSTGRES, reason="SQLite takes one node")
@pytest.mark.parametrize("running", [[OLD], [OLD, NEW]])
def test_a_rotation_that_is_refused_shuts_no_node_out(settings, running):
    settings.VAULT_KEYS = [OLD]
    end_node_lease(away := register_node("away"))
    settings.VAULT_KEYS = running
    register_node("running")
    settings.VAULT_KEYS = [NEW, OLD]
    with pytest.raises(WrongVaultKeys, match=r"ago: running\."):
        require_ready_for_rotation()
    renew_node_lease(away)
    assert running_nodes().count() == 2


def test_a_node_that_comes_back_as_it_is_about_to_be_shut_out_stops_the_rotation(settings):
    def renewed_first(execute, sql, *rest):
        if sql.startswith("DELETE"):
            renew_node_lease(lease)
        return execute(sql, *rest)

    settings.VAULT_KEYS = [OLD]
    end_node_lease(lease := register_node("back"))
    settings.VAULT_KEYS = [NEW, OLD]
    with connection.execute_wrapper(renewed_first), pytest.raises(WrongVaultKeys, match=r"ago: back\."):
        require_ready_for_rotation()


def test_a_node_that_was_shut_out_stores_no_kind_of_secret(admin, monkeypatch):
    monkeypatch.setattr(node_key_check, "own_lease", lease := register_node("first"))
    hook = save_hook(admin, None, {"name": "in", "agent_id": create_agent(admin, {"name": "helper"}).id})
    NodeStart.objects.filter(id=lease.id).delete()

    for store in (
        lambda: create_credential(admin, "main", "sk-test"),
        lambda: rotate_token(admin, hook.id),
        lambda: save_hook(admin, hook.id, {"signature_type": "github", "signing_secret": "ours"}),
        lambda: create_webhook(admin, {"name": "out", "url": "https://example.com"}),
    ):
        with pytest.raises(Unavailable, match="stores no secret"):
            store()


@pytest.mark.skipif(not databases.POSTGRES, reason="On SQLite a file's lock tells")
def test_a_node_counts_as_running_before_its_hosted_worker_has_joined():
    lease = register_node("starting")
    with pytest.raises(Conflict, match="A server is running"):
        require_no_node()
    end_node_lease(lease)
    require_no_node()
