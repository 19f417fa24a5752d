"""The installation's limits. Each is a setting, and a refusal gives its name and value."""

import re
from dataclasses import dataclass

from handrail.wire import MIB
from handrail_server.tenants.base.errors import TooLarge

# The closing quote is optional, or text that lacks it would be searched to its end from every quote.
_JSON_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)


@dataclass(frozen=True)
class Limits:
    requests_per_second: int = 2000
    header_bytes: int = 16 * 1024
    body_bytes: int = 16 * MIB
    page_frame_bytes: int = 4096
    message_bytes: int = 4 * MIB
    result_bytes: int = MIB
    metadata_bytes: int = 16 * 1024
    json_depth: int = 64
    json_items: int = 1_000_000
    calls_per_turn: int = 256
    lookups_per_turn: int = 64
    lookup_bytes_per_turn: int = 4 * MIB
    schema_check_ms: int = 250
    wildcards_per_agent: int = 100
    tools_per_tenant: int = 5000
    tool_bytes_per_tenant: int = 8 * MIB
    live_runs_per_tree: int = 1000
    runs_per_tree: int = 10_000
    fork_bytes: int = 32 * MIB
    queued_runs: int = 100
    queued_inputs: int = 10_000
    skill_bytes: int = 8 * MIB
    skill_files: int = 200
    skills_per_tenant: int = 500
    conditions_per_policy: int = 1000
    pattern_states: int = 200_000
    rules_per_tenant: int = 10_000
    policy_steps: int = 300_000_000
    apply_entries: int = 1000

    @staticmethod
    def setting(limit: str) -> str:
        return f"HANDRAIL_MAX_{limit.upper()}"

    def describe(self, limit: str) -> str:
        return f"{self.setting(limit)}={getattr(self, limit)}"

    def require(self, limit: str, what: str, text: str) -> int:
        """The size of `text` in bytes, if the limit allows it."""
        if (size := len(text.encode())) > getattr(self, limit):
            raise TooLarge(f"The {what} has {size} bytes, and {self.describe(limit)}.")
        return size

    def require_few_items(self, what: str, json: str) -> None:
        """Before parsing, which takes up to 40 times the size of text that is all brackets."""
        most = self.json_items
        if len(json) > most and _items(json) > most and _items(_JSON_STRING.sub("", json, 2 * most + 1)) > most:
            raise TooLarge(f"The {what} has too many JSON items ({self.describe('json_items')}).")


def _items(json: str) -> int:
    return sum(map(json.count, ",[{"))
