"""How a node assigns tasks to the slots of its workers."""

import pytest

from handrail.wire import Join
from handrail_server.agents.config.model_specs import ModelConfig
from handrail_server.agents.config.snapshot import Config
from handrail_server.runs.tasks.queue import ProbeWork, QueuedTask, Route
from handrail_server.workers.gateway.registry import ConnectedWorker, WorkerRegistry

pytestmark = pytest.mark.database


def test_no_tenant_takes_the_last_tenth_of_the_hosted_worker():
    registry = WorkerRegistry()
    registry.add(
        ConnectedWorker("holder", "socket", "hosted", None, Join("hosted", concurrency=20), push=lambda _: None), []
    )
    config = Config(1, "acme", 1, {}, {"sonnet": ModelConfig("scripted", "")}, None, {})

    def slots_won(tenant_id):
        tasks = (QueuedTask(f"{tenant_id}-{n}", Route(tenant_id, "model", "sonnet"), ProbeWork()) for n in range(30))
        return sum(registry.reserve(task, config) is not None for task in tasks)

    assert (slots_won(1), slots_won(2)) == (18, 2)


@pytest.fixture
def joined():
    registry, pushed = WorkerRegistry(), []
    registry.add(
        worker := ConnectedWorker("holder", "socket", 1, 1, Join("w", capabilities=("llm",)), pushed.append), []
    )
    task, config = QueuedTask("task", Route(1, "model", "any"), ProbeWork()), Config(1, "acme", 1, {}, {}, None, {})
    return registry, worker, pushed, lambda: registry.reserve(task, config)


def test_nothing_is_pushed_to_a_worker_once_it_drains(joined):
    registry, worker, pushed, reserve = joined
    assert registry.confirm(held := reserve())
    assert (registry.drain(worker), registry.send(held, "frame"), pushed) == ([held.task], False, [])


def test_a_task_counts_as_unsent_only_once_its_commit_is_sure(joined):
    """A failed commit is repeated with the same task, which may then be sent to another worker."""
    registry, worker, _, reserve = joined
    held = reserve()
    assert (registry.remove(worker), registry.confirm(held), worker.held) == ([], False, {})


def test_a_failed_commit_frees_its_own_slot_and_not_that_of_a_claim_since(joined):
    """The commit may have succeeded anyway, and a task that is forgotten while it runs would be sent again."""
    registry, worker, _, reserve = joined
    doubtful, claimed = reserve(), reserve()
    registry.release(doubtful)
    assert (worker.held, worker.busy) == ({"task": claimed}, 1)
