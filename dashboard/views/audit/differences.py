"""What an audit entry says was changed, with nothing that looks like a secret."""

import difflib
import re
from collections.abc import Iterator
from typing import Any

from handrail.wire import to_json
from handrail_server.agents.models import AgentVersion
from handrail_server.policies.schema import WrittenPolicy
from handrail_server.policies.wording import Change, changes_between
from handrail_server.tenants.models import AuditEntry

_HIDDEN = "[hidden]"
_SECRET_KEY = re.compile(r"(?i)(secret|password|token|api[-_]?key|authorization|cookie|headers)$")
_URL_SECRET = re.compile(r"(?<=://)[^/\s@]{1,500}(?=@)|(?<=[?&])([\w.-]{1,100}=)[^\s&\"']+")
_MOST_LINES = 2000


def without_secrets(value: Any, key: str = "") -> Any:
    """The log is given none. But an agent's free-form settings, and addresses, hold whatever was typed into them."""
    if value and isinstance(value, str | dict | list) and _SECRET_KEY.search(key):
        return _HIDDEN
    if isinstance(value, dict):
        return {name: without_secrets(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [without_secrets(each) for each in value]
    if isinstance(value, str) and "://" in value:
        return _URL_SECRET.sub(lambda found: f"{found[1] or ''}{_HIDDEN}", value)
    return value


def changes_in(entry: AuditEntry) -> list[Change]:
    details = without_secrets(entry.details)
    if "worker_policy" in details:
        return changes_between(details.get("was") or {}, details["worker_policy"])
    if "policy" in details:
        return changes_between(details.get("was") or WrittenPolicy().model_dump(mode="json"), details["policy"])
    if entry.action == "agent.update":
        return _between_versions(entry)
    if "was" not in details:
        return []
    was, now = details["was"], {key: value for key, value in details.items() if key != "was"}
    if isinstance(was, dict):
        return list(_between(was, {key: now.get(key) for key in was}))
    return list(_between({last: was}, {last: now[last]})) if (last := next(reversed(now), None)) else []


def facts_in(entry: AuditEntry) -> list[tuple[str, str]]:
    """The details that are not part of a change."""
    details = without_secrets(entry.details)
    kept = {key: value for key, value in details.items() if key not in ("was", "policy", "worker_policy", "run_id")}
    return [(key, text) for key, value in kept.items() if (text := _as_text(value))]


def _between_versions(entry: AuditEntry) -> list[Change]:
    number = entry.details["version"]
    versions = AgentVersion.objects.filter(
        agent__tenant=entry.tenant_id, agent=int(entry.target.partition(":")[2]), number__in=(number - 1, number)
    )
    definitions = list(versions.order_by("number").values_list("definition", flat=True))
    return list(_between(*definitions)) if len(definitions) == 2 else []


def _between(was: dict[str, Any], now: dict[str, Any], at: str = "") -> Iterator[Change]:
    for key in was | now:
        before, after = was.get(key), now.get(key)
        if to_json(before) == to_json(after):
            continue
        if isinstance(before, dict) and isinstance(after, dict) and not _SECRET_KEY.search(key):
            yield from _between(before, after, f"{at}{key}.")
        else:
            yield from _by_lines(at + key, *(_as_text(without_secrets(each, key)) for each in (before, after)))


def _by_lines(label: str, before: str, after: str) -> list[Change]:
    """Of a long prompt, only the lines that differ."""
    old, new = before.split("\n"), after.split("\n")
    if before == after or max(len(old), len(new)) > _MOST_LINES:
        return [Change(label, before, after)]
    steps = difflib.SequenceMatcher(None, old, new).get_opcodes()
    return [Change(label, "\n".join(old[a:b]), "\n".join(new[c:d])) for step, a, b, c, d in steps if step != "equal"]


def _as_text(value: Any) -> str:
    return "" if value in (None, [], {}) else value if isinstance(value, str) else to_json(value)
