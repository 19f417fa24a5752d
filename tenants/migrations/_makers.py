"""For data migrations: finds in the audit log which person created or changed a row.

Once a release has shipped the migrations that use this module, its behaviour must not change.
"""

from typing import Any


class Makers:
    def __init__(self, apps: Any, schema_editor: Any) -> None:
        self.database = schema_editor.connection.alias
        self._entries = apps.get_model("tenants", "AuditEntry").objects.using(self.database)
        self._keys = apps.get_model("tenants", "ApiKey").objects.using(self.database)

    def of(self, kind: str, row: Any) -> str | None:
        """The e-mail address of the person who created the row, if the log shows it."""
        return self._responsible_for(self._entries_about(kind, row, "create").first())

    def of_latest_change(self, kind: str, row: Any, fields: set[str]) -> str | None:
        """The e-mail address of the person who last changed one of these fields, if the log shows it."""
        entries = self._entries_about(kind, row, "update")
        return self._responsible_for(
            next((each for each in entries if fields & set(each.details.get("changed", ()))), None)
        )

    def _entries_about(self, kind: str, row: Any, verb: str) -> Any:
        found = self._entries.filter(tenant=row.tenant_id, target=f"{kind}:{row.id}", action=f"{kind}.{verb}")
        return found.order_by("-id")

    def _responsible_for(self, entry: Any) -> str | None:
        """The person responsible for an entry.

        The log identifies a key only by its name. So the person is known only if one person made all the keys that had
        that name and were active at the time.
        """
        if entry is None:
            return None
        kind, colon, name = entry.actor.partition(":")
        if not colon or kind not in ("key", "owner"):
            return entry.actor if "@" in entry.actor else None
        where = {"tenant": None, "role": "owner"} if kind == "owner" else {"tenant": entry.tenant_id, "role": "admin"}
        named = self._keys.filter(**where, name=name, inserted_at__lte=entry.inserted_at)
        makers = {
            key.created_by for key in named.exclude(revoked_at__lt=entry.inserted_at) if f"key:{key.id}" != entry.target
        }
        return makers.pop() if len(makers) == 1 else None
