"""`handrail user remove` switches off what the person created."""

import json

from tests.support.api import Api
from tests.support.server import Server


def test_removal_lists_and_switches_off_what_they_made_also_after_a_restore(server, tmp_path):
    server.start().command("tenant", "create", "acme")
    for name in ("ada", "bob"):
        server.command("user", "create", f"{name}@example.com", "--tenant", "acme", "--role", "admin")
    server.command("user", "owner", "ada@example.com")
    secret = server.command("key", "create", "--role", "owner")
    with server.database() as database:  # As if she had made it in the dashboard.
        database.execute("UPDATE tenants_apikey SET created_by = 'ada@example.com'")
    with Api(server.url, secret) as owner:
        shared = owner.post("/installation/keys", name="fleet", role="worker")["id"]
        owner.http.headers["Handrail-Tenant"] = "acme"
        key = owner.post("/keys", name="deploy", role="admin")["id"]
        hook = owner.post("/hooks", name="inbound", agent_id=owner.agent())["id"]
    server.command("backup", backup := str(tmp_path / "backup.db"))

    with Server(tmp_path) as restored:
        restored.env["HANDRAIL_DATA_DIR"] = str(tmp_path / "restored")
        restored.env["HANDRAIL_VAULT_KEYS"] = (tmp_path / "data/vault-keys").read_text()
        restored.command("restore", backup)

        def rows(*arguments):
            return [" ".join(line.split()) for line in restored.command("user", *arguments).splitlines()[1:]]

        remove = ("remove", "ada@example.com", "--tenant", "acme")
        assert rows(*remove, "--dry-run") == [
            f"key:{key} acme admin key deploy would be switched off",
            f"hook:{hook} acme hook inbound would be switched off",
        ]
        assert rows(*remove, "--keep", f"hook:{hook}") == [
            f"key:{key} acme admin key deploy switched off",
            f"hook:{hook} acme hook inbound kept",
        ]
        assert f"key:{shared} - shared worker key fleet switched off" in rows("owner", "ada@example.com", "--revoke")
        listed = json.loads(restored.command("key", "list", "--json"))
        assert [(each["created_by"], bool(each["revoked_at"])) for each in listed] == [("ada@example.com", True)] * 2
