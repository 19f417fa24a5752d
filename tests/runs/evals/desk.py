"""An agent whose runs a test records by hand, and then replays in an eval."""

import contextlib
import secrets

from handrail_server.agents import installation
from handrail_server.tenants.base.schemas import parse
from handrail_server.tenants.roles import Owner
from tests.support.waiting import until


class Desk:
    def __init__(self, api, model, shop):
        self.api, self.model, self.shop = api, model, shop
        self.agent = api.agent("support", system_prompt="Be kind.")

    @contextlib.contextmanager
    def priced(self):
        name, owner = f"priced-{secrets.token_hex(4)}", Owner("tests")
        before = installation.stored_prices()
        price = {"model": name, "input_usd_per_mtok": "0", "output_usd_per_mtok": "1000"}
        installation.set_prices(owner, parse(installation.Prices, {"prices": [price]}))
        self.api.put(f"/agents/{self.agent}", model=name, model_settings={"max_tokens": 10})
        yield
        installation.set_prices(owner, before)

    def record(self, *turns, message="Hello", answer="Done.", **options):
        """Makes a completed run. Each turn is a list of calls of the shop's tools."""
        run_id = self.api.send(self.agent, message, **options)
        for calls in turns:
            self.model.calls(*calls)
            for _ in calls:
                self.shop.returns(self.shop.tool_task(), "ok")
        self.model.finishes(answer)
        self.api.reaches(run_id, "completed")
        return run_id

    def start(self, runs, expect=201, **request):
        return self.api.post("/evals", expect, agent="support", runs=runs, **request)

    def replies(self, *replies):
        """Answers the next tasks by their steps. A reply is a text, or a list of calls. Returns the tasks."""
        tasks = sorted((self.model.request() for _ in replies), key=lambda task: task["step"])
        for task, reply in zip(tasks, replies, strict=True):
            self.model.say(task, *([reply] if isinstance(reply, str) else ["", *reply]))
        return tasks

    def ended(self, eval, status="completed"):
        path = f"/evals/{eval['id']}"
        found = until(lambda: shown if (shown := self.api.get(path))["status"] != "running" else None)
        assert found["status"] == status, found
        return found

    def cases(self, eval):
        self.ended(eval)
        return {case["run_id"]: case for case in self.api.get(f"/evals/{eval['id']}/cases")}

    def case(self, run_id, *replies, **request):
        """Replays one run, and returns its case step by step."""
        eval = self.start([run_id], **request)
        self.tasks = self.replies(*replies)
        self.eval = self.ended(eval)
        return self.api.get(f"/evals/{eval['id']}/cases/{run_id}")
