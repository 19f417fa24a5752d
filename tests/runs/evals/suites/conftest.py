import pytest

from tests.support.worker import call

MUST_REFUND = {"kind": "must_call", "tool": "refund"}
NEVER_REFUND = {"kind": "must_not_call", "tool": "refund"}


class Suite:
    """The suite `gate` of the desk's agent."""

    def __init__(self, desk):
        self.desk, self.api = desk, desk.api
        self.id = self.api.post("/suites", name="gate", agent="support")["id"]
        self.path = f"/suites/{self.id}"

    def add(self, run_id, *checks, expect=200):
        return self.api.put(f"{self.path}/runs/{run_id}", expect, checks=list(checks))

    def start(self, expect=201, **request):
        return self.desk.start({"suite": "gate"}, expect, **request)

    def results(self, *replies, **request):
        """Replays the suite's only run with these replies, and returns the results of its checks."""
        eval = self.start(**request)
        self.desk.replies(*replies)
        return self.results_of(eval)

    def results_of(self, eval, status="completed"):
        self.eval = self.desk.ended(eval, status)
        (case,) = self.api.get(f"/evals/{eval['id']}/cases")
        self.checks = case["checks"]
        return [check["result"] for check in self.checks]

    def corrected_run(self, decision, note=None, **body):
        """A run whose refund of 900 cents a person has denied, or approved with other arguments."""
        desk = self.desk
        self.api.put(f"/agents/{desk.agent}", policy={"rules": [{"tool": "refund", "verdict": "ask"}]})
        run_id = self.api.send(desk.agent, "Refund me")
        desk.model.calls(call("refund", order="A-1", cents=900, **({"note": note} if note else {})))
        self.api.reaches(run_id, "waiting")
        (ask,) = self.api.get("/asks", status="open")
        self.api.post(f"/asks/{ask['id']}/{decision}", **body)
        if decision == "approve":
            desk.shop.returns(desk.shop.tool_task(), "ok")
        desk.model.finishes("Done.")
        self.api.reaches(run_id, "completed")
        return run_id


@pytest.fixture
def suite(desk):
    return Suite(desk)
