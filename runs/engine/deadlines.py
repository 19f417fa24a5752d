"""Nobody can answer while a tenant is suspended, so that time counts against no deadline. Sleeps are left alone."""

from msgspec.structs import replace

from handrail_server.runs.engine.state import Call, Run
from handrail_server.runs.engine.waits import OnAsk, OnChildren, OnParent


def deadline_of(call: Call) -> int | None:
    return call.on.until if isinstance(call.on, OnAsk | OnChildren | OnParent) else None


def moved(run: Run, by_ms: int) -> Run:
    for call in run.calls:
        if call.on and (until := deadline_of(call)) is not None:
            run = run.with_call(call.id, on=replace(call.on, until=until + by_ms))
    return run
