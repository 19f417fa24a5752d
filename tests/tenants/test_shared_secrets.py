from contextlib import nullcontext

import pytest
from cryptography.fernet import Fernet
from django.db import connection, transaction

from handrail_server.agents.actions import create_agent
from handrail_server.integrations.notifications.webhooks import create_webhook
from handrail_server.integrations.triggers.hooks import rotate_token, save_hook
from handrail_server.integrations.upkeep.loading import require_no_node
from handrail_server.tenants import shared_secrets
from handrail_server.tenants.models import NodeStart
from handrail_server.tenants.refusals import Conflict, Unavailable
from handrail_server.tenants.sealing import WrongVaultKeys
from handrail_server.tenants.shared_secrets import (
    begin_rotation,
    begin_sealing,
    changed_secrets,
    enter,
    leave,
    renew,
    running_nodes,
)
from handrail_server.tenants.vault import create_credential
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
    begin_sealing()
    settings.VAULT_KEYS = [NEW, OLD]
    with pytest.raises(WrongVaultKeys, match="ago: first"):
        begin_sealing()
    leave(lease)
    begin_sealing()


@pytest.mark.parametrize(
    ("own", "others", "change", "is_shut_out"),
    [
        ([OLD], [OLD, NEW], start_and_stop, False),
        ([OLD], [NEW, OLD], start_and_stop, True),
        ([OLD, NEW], [NEW, OLD], start_and_stop, False),
        ([OLD, NEW], [NEW], start_and_stop, True),
        ([OLD], [NEW, OLD], begin_sealing, True),
        ([OLD, NEW], [NEW, OLD], begin_sealing, False),
        ([OLD, NEW], [NEW, OLD], begin_rotation, True),
        ([NEW, OLD], [NEW], begin_rotation, False),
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
@pytest.mark.parametrize("running", [[OLD], [OLD, NEW]])
def test_a_rotation_that_is_refused_shuts_no_node_out(settings, running):
    settings.VAULT_KEYS = [OLD]
    leave(away := enter("away"))
    settings.VAULT_KEYS = running
    enter("running")
    settings.VAULT_KEYS = [NEW, OLD]
    with pytest.raises(WrongVaultKeys, match=r"ago: running\."):
        begin_rotation()
    renew(away)
    assert running_nodes().count() == 2


def test_a_node_that_comes_back_as_it_is_about_to_be_shut_out_stops_the_rotation(settings):
    def renewed_first(execute, sql, *rest):
        if sql.startswith("DELETE"):
            renew(lease)
        return execute(sql, *rest)

    settings.VAULT_KEYS = [OLD]
    leave(lease := enter("back"))
    settings.VAULT_KEYS = [NEW, OLD]
    with connection.execute_wrapper(renewed_first), pytest.raises(WrongVaultKeys, match=r"ago: back\."):
        begin_rotation()


def test_a_node_that_was_shut_out_stores_no_kind_of_secret(admin, monkeypatch):
    monkeypatch.setattr(shared_secrets, "own_lease", lease := enter("first"))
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
    lease = enter("starting")
    with pytest.raises(Conflict, match="A server is running"):
        require_no_node()
    leave(lease)
    require_no_node()
