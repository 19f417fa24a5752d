"""The installation's limits on sizes, counts and rates. Code reads them from `settings.LIMITS`."""

import re
from dataclasses import dataclass

from handrail.wire import MIB
from handrail_server.tenants.base.errors import TooLarge

# The closing quote is optional. If it were required, an unclosed string would take quadratic time to search.
_JSON_STRING = re.compile(r'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)


@dataclass(frozen=True)
class Limits:
    """Each field can be set with a variable: `body_bytes` with HANDRAIL_MAX_BODY_BYTES, and so on."""

    requests_per_second: int = 2000
    token_requests_per_second: int = 10
    streams_per_user: int = 20
    header_bytes: int = 16 * 1024
    body_bytes: int = 16 * MIB
    page_frame_bytes: int = 4096
    message_bytes: int = 4 * MIB
    result_bytes: int = MIB
    metadata_bytes: int = 16 * 1024
    file_bytes: int = 32 * MIB
    files_per_message: int = 20
    unattached_files: int = 1000
    unattached_bytes: int = 1024 * MIB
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
    hold_seconds: int = 240
    queued_inputs: int = 10_000
    skill_bytes: int = 8 * MIB
    skill_files: int = 200
    skills_per_tenant: int = 500
    groups_per_tenant: int = 200
    conditions_per_policy: int = 1000
    pattern_states: int = 200_000
    rules_per_tenant: int = 10_000
    policy_steps: int = 300_000_000
    apply_entries: int = 1000

    @staticmethod
    def setting(limit: str) -> str:
        """The name of the environment variable that sets a limit."""
        return f"HANDRAIL_MAX_{limit.upper()}"

    def describe(self, limit: str) -> str:
        """The limit's variable and value, such as `HANDRAIL_MAX_JSON_DEPTH=64`, for an error message."""
        return f"{self.setting(limit)}={getattr(self, limit)}"

    def describe_file(self) -> str:
        return f"a file may have {self.file_bytes / MIB:g} MiB ({self.describe('file_bytes')})"

    def require(self, limit: str, what: str, text: str) -> int:
        """Returns the size of `text` in bytes, or raises TooLarge if it is over the limit. `what` names the text."""
        if (size := len(text.encode())) > getattr(self, limit):
            raise TooLarge(f"The {what} has {size} bytes, and {self.describe(limit)}.")
        return size

    def require_few_items(self, what: str, json: str) -> None:
        """Raises TooLarge if the JSON text has too many items. Call it before parsing.

        Text that is all brackets takes up to 40 times its size in memory when it is parsed.
        """
        most = self.json_items
        if len(json) <= most or _count_items(json) <= most:
            return
        # Count again without the strings. That is slower, but their commas and brackets are not items.
        if _count_items(_JSON_STRING.sub("", json, 2 * most + 1)) > most:
            raise TooLarge(f"The {what} has too many JSON items ({self.describe('json_items')}).")


def _count_items(json: str) -> int:
    """An upper bound on the number of items. It is too high if strings contain commas or brackets."""
    return sum(map(json.count, ",[{"))
