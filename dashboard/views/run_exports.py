"""A run's events as a file, with one JSON object on each line."""

from collections.abc import Iterator

from handrail.wire import to_json
from handrail_server.dashboard.views.page import Download
from handrail_server.dashboard.views.visit import Visit
from handrail_server.runs import access, history
from handrail_server.runs.models import Run
from handrail_server.tenants.refusals import NotFound

_BATCH = 50


def events(visit: Visit, id: int) -> Download:
    return Download(f"run-{id}-events.jsonl", "application/jsonl", _lines(access.get_run(visit.tenant, id)))


def _lines(run: Run) -> Iterator[str]:
    for after in range(0, run.last_sequence, _BATCH):
        last = min(after + _BATCH, run.last_sequence)
        if not (batch := history.show_events(run, history.list_events(run, after).filter(sequence__lte=last))):
            raise NotFound("The run was deleted during its export.")
        yield from (f"{to_json(event)}\n" for event in batch)
