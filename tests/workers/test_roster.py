from agents.config import Config, ModelConfig
from handrail.wire import Join
from runs.tasks.queue import ProbeWork, QueuedTask, Route
from workers.roster import Link, Roster


def test_no_tenant_takes_the_last_tenth_of_the_hosted_worker():
    roster = Roster()
    roster.add(Link("holder", "socket", None, None, Join("hosted", concurrency=20), push=lambda _: None), [])
    config = Config(1, "acme", 1, {}, {"sonnet": ModelConfig("scripted", "")}, None, {})

    def slots_won(tenant_id):
        tasks = (QueuedTask(f"{tenant_id}-{n}", Route(tenant_id, "model", "sonnet"), ProbeWork()) for n in range(30))
        return sum(roster.reserve(task, config) is not None for task in tasks)

    assert (slots_won(1), slots_won(2)) == (18, 2)
