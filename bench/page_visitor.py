"""A process that is signed in to one installation, and times each page that it is asked for on its standard input."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

from handrail_server.dashboard.cli.startup import start

start()

from django.db import connection  # noqa: E402
from django.test import Client  # noqa: E402

from bench import page_addresses, page_copies  # noqa: E402
from bench.page_runs import Subjects  # noqa: E402
from handrail_server.dashboard.demo.tenant import EMAIL  # noqa: E402
from handrail_server.runs import bulk  # noqa: E402
from handrail_server.runs.models import Event, Run  # noqa: E402
from handrail_server.tenants.models import User  # noqa: E402


def visit(client: Client, url: str) -> dict[str, Any]:
    """The time includes the middleware and the templates, and no network."""
    queries: list[tuple[float, str]] = []

    def timed(execute: Callable[..., Any], sql: str, *rest: Any) -> Any:
        began = time.perf_counter()
        result = execute(sql, *rest)
        queries.append(((time.perf_counter() - began) * 1000, sql))
        return result

    raw = bulk.query
    with connection.execute_wrapper(timed), patch.object(bulk, "query", lambda *given: timed(raw, *given)):
        began = time.perf_counter()
        response = client.get(url)
        ms = (time.perf_counter() - began) * 1000
    if response.status_code not in (200, 302) or "/sign-in" in response.get("Location", ""):
        raise RuntimeError(f"{url} answered {response.status_code}.")
    return {"ms": ms, "queries": queries, "is_file": response.streaming}


def main(subjects: Subjects, total_runs: int) -> None:
    if total_runs:
        page_copies.multiply(subjects.last_sample, total_runs)
    pages = page_addresses.addresses(subjects)
    if bulk.on_postgres():
        bulk.query("VACUUM ANALYZE")  # As autovacuum would have by now. Nothing does the like for SQLite.
    signed_in, stranger = Client(SERVER_NAME="localhost"), Client(SERVER_NAME="localhost")
    signed_in.force_login(User.objects.get(email=EMAIL), "django.contrib.auth.backends.ModelBackend")
    tree, long = Run.objects.filter(root_run_id=subjects.tree), Run.objects.get(id=subjects.long)
    holds = (
        f"{Run.objects.count():,} runs and {Event.objects.count():,} events, "
        f"with a tree of {tree.count():,} runs and a run of {long.last_sequence:,} events"
    )
    print(json.dumps({"pages": list(pages), "holds": holds}), flush=True)
    for name in map(str.strip, sys.stdin):
        print(json.dumps(visit(stranger if name == "sign-in" else signed_in, pages[name])), flush=True)


if __name__ == "__main__":
    main(Subjects(*map(int, sys.argv[2:])), int(sys.argv[1]))
