import pytest
from cryptography.fernet import Fernet
from django.db import transaction

from integrations.upkeep.loading import require_no_node
from tenants.models import NodeStart
from tenants.refusals import Conflict
from tenants.sealing import WrongVaultKeys
from tenants.shared_secrets import changed_secrets, enter, leave, renew, require_first_key_everywhere, running_nodes
from tests.support import databases

OLD, NEW = (Fernet.generate_key().decode() for _ in range(2))


@pytest.fixture(autouse=True)
def _no_other_node(database):
    with transaction.atomic():
        NodeStart.objects.all().delete()
        yield
        transaction.set_rollback(True)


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


@pytest.mark.parametrize("away", [leave, lambda lease: NodeStart.objects.all().delete()], ids=["briefly", "for days"])
def test_a_node_that_was_away_counts_as_running_again(away):
    away(lease := enter("first"))
    renew(lease)
    assert [node.name for node in running_nodes()] == ["first"]


def test_a_node_that_was_away_yields_to_one_that_started_with_other_keys_meanwhile(settings):
    own = settings.VAULT_KEYS
    leave(lease := enter("first"))
    settings.VAULT_KEYS = [NEW, *own]
    enter("second")
    settings.VAULT_KEYS = own
    with pytest.raises(WrongVaultKeys, match=r"node \(second\) seals"):
        renew(lease)
    assert [node.name for node in running_nodes()] == ["second"]


@pytest.mark.skipif(not databases.POSTGRES, reason="On SQLite a file's lock tells")
def test_a_node_counts_as_running_before_its_hosted_worker_has_joined():
    lease = enter("starting")
    with pytest.raises(Conflict, match="A server is running"):
        require_no_node()
    leave(lease)
    require_no_node()
