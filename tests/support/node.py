"""The real server, on a thread of the test process, so that tests can move its clock and read its database."""

import threading
from contextlib import contextmanager

from handrail_server.integrations.notifications.models import Webhook
from handrail_server.integrations.triggers.models import Schedule
from handrail_server.runs.evals.models import Eval
from handrail_server.runs.models import Task
from tests.support.waiting import until


@contextmanager
def running_node():
    from handrail_server.dashboard.server.web_server import Server

    server = Server("127.0.0.1", 0)
    thread = threading.Thread(target=server.run, args=[lambda: None], daemon=True)
    thread.start()
    until(lambda: server.node.hosted_worker_is_up)
    # Tests compare this database's rows before and after a request, and swap its vault keys. They chain by hand.
    server.node.audit_chainer.stop()
    yield server
    server.stop()
    thread.join(30)


def stop_recurring_work():
    """Stops what finished tests have left behind. The node would check or retry it during all later tests."""
    Eval.objects.filter(status=Eval.Status.RUNNING).update(status=Eval.Status.CANCELLED)
    Webhook.objects.filter(enabled=True).update(enabled=False)
    Schedule.objects.exclude(next_at=None).update(next_at=None)
    Task.objects.filter(holder_id=None, result=None).delete()
