"""The task that takes a notification to the hosted worker."""

from typing import Any

from handrail.parcels import DELIVER
from handrail.wire import Failure
from handrail_server.integrations.notifications.parcels import parcel_for
from handrail_server.runs.tasks.queue import DeliveryWork
from handrail_server.workers.roster import Held


def task_for(held: Held, work: DeliveryWork) -> dict[str, Any] | Failure:
    assert held.link.is_hosted
    if isinstance(parcel := parcel_for(work.delivery_id), Failure):
        return parcel
    runless = {"agent_id": 0, "run_id": 0, "idempotency_key": "", "conversation_key": "", "metadata": {}}
    return {"task_id": held.task.id, "tool_name": DELIVER, "input": parcel, "tenant": held.config.slug, **runless}
