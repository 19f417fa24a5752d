"""For migrations: who did something, as far as the audit log tells. Never change this, since released ones use it."""

from typing import Any


class Makers:
    def __init__(self, apps: Any, schema_editor: Any) -> None:
        self.database = schema_editor.connection.alias
        self._entries = apps.get_model("tenants", "AuditEntry").objects.using(self.database)
        self._keys = apps.get_model("tenants", "ApiKey").objects.using(self.database)

    def of(self, kind: str, row: Any) -> str | None:
        return self._behind(self._about(kind, row, "create").first())

    def of_latest_change(self, kind: str, row: Any, fields: set[str]) -> str | None:
        entries = self._about(kind, row, "update")
        return self._behind(next((each for each in entries if fields & set(each.details.get("changed", ()))), None))

    def _about(self, kind: str, row: Any, verb: str) -> Any:
        found = self._entries.filter(tenant=row.tenant_id, target=f"{kind}:{row.id}", action=f"{kind}.{verb}")
        return found.order_by("-id")

    def _behind(self, entry: Any) -> str | None:
        """The log names a key by its name. That tells who it was if all working keys of that name had one maker."""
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
