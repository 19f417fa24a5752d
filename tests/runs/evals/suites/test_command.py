"""`handrail eval`, against the test's node, with a `ci` key."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import pytest
from typer.testing import CliRunner

from handrail_server.dashboard.cli.commands import eval as command
from handrail_server.dashboard.cli.main import app
from tests.runs.evals.suites.conftest import NEVER_REFUND
from tests.support.worker import call

FILE = "agents:\n  - name: support\n    model: by-hand\n    system_prompt: Be brief.\n"


class Gate:
    def __init__(self, api, folder):
        self.env = {"HANDRAIL_URL": api.url, "HANDRAIL_KEY": api.post("/keys", role="ci")["key"]}
        self.file, self.report = folder / "agents.yaml", folder / "reports" / "junit.xml"

    def runs(self, *flags, text=FILE, meanwhile=lambda: None):
        """Returns the exit code."""
        self.file.write_text(text)
        arguments = ["eval", str(self.file), "--suite", "gate", "--junit", str(self.report), *flags]
        with ThreadPoolExecutor(1) as thread:
            other = thread.submit(meanwhile)
            result = CliRunner().invoke(app, arguments, env=self.env, catch_exceptions=False)
            self.stdout, self.stderr = result.stdout, result.stderr
            print(result.output)
            self.meanwhile = other.result()
        return result.exit_code

    def reported(self, tag):
        return [each.get("message") for each in ElementTree.parse(self.report).iter(tag)]


@pytest.fixture
def gate(api, desk, suite, tmp_path, monkeypatch):
    monkeypatch.setattr(command, "_POLL_SECONDS", 0.02)
    suite.add(desk.record(), NEVER_REFUND, {"kind": "output_contains", "text": "done"})
    return Gate(api, tmp_path)


def test_the_draft_is_what_apply_would_save_and_nothing_is_saved(api, desk, gate):
    api.put(
        f"/agents/{desk.agent}",
        model_settings={"temperature": 0.5},
        policy={"rules": [{"tool": "refund", "verdict": "ask"}]},
    )
    before = api.get("/export")

    assert gate.runs(meanwhile=lambda: desk.replies("Done.")) == 0

    assert "Be brief." in str(gate.meanwhile)
    changes = api.get("/evals")[0]["changes"]
    assert (changes.keys(), changes["model_settings"]["temperature"]) == ({"system_prompt", "model_settings"}, None)
    assert "2 checks on 1 run. Estimate: 1 model call" in gate.stderr
    assert "The cap is 2,000,000 tokens." in gate.stderr
    assert "Replayed 1 of 1 run." in gate.stderr
    assert gate.stdout.startswith("2 passed, 0 failed, 0 not judged.")
    assert (len(gate.reported("testcase")), gate.reported("failure"), gate.reported("error")) == (2, [], [])
    assert api.get("/export") == before


def test_a_failed_check_exits_1_and_any_text_of_a_model_stays_text(desk, gate):
    assert gate.runs(meanwhile=lambda: desk.replies("\x1b[2J]]></failure>&\uffff\n::error::🙂")) == 1

    assert gate.reported("failure") == ["The output is: \ufffd[2J]]></failure>&\ufffd\n::error::🙂"]
    assert "\x1b" not in gate.stdout
    assert "\n::" not in gate.stdout


def test_a_policy_in_the_file_is_part_of_the_draft(api, desk, gate):
    text = FILE + "    policy: {rules: [{tool: refund, verdict: deny}]}\n"

    assert gate.runs(text=text, meanwhile=lambda: desk.replies([call("look_up")])) == 1

    assert "refund" not in [tool["name"] for tool in gate.meanwhile[0]["tools"]]


def test_a_check_that_was_not_judged_exits_2(desk, gate):
    text = FILE + "    retry: {max_retries: 0}\n"

    assert gate.runs(text=text, meanwhile=lambda: desk.model.fail(desk.model.request(), "Overloaded")) == 2

    assert ["Overloaded" in message for message in gate.reported("error")] == [True, True]


def test_it_names_what_it_cant_try(api, gate):
    text = FILE + "    max_steps: 3\n  - name: helper\nmodels: [{name: m, provider: scripted}]\n"
    text += "policy: {rules: [{tool: refund, verdict: ask}]}"

    assert gate.runs("--dry-run", text=text) == 0
    for words in ("`max_steps`", "the new agent 'helper'", "the new model 'm'", "the change to the tenant's policy"):
        assert f"doesn't try {words}" in gate.stderr
    assert gate.runs("--strict", text=text) == 2
    assert (len(gate.reported("skipped")), api.get("/evals")) == (4, [])


def test_the_tenants_own_export_has_no_changes(api, gate):
    api.post("/models", name="m", provider="scripted")
    api.post("/apply", skills=[{"files": {"SKILL.md": "---\nname: count\ndescription: Counts.\n---\nCount."}}])
    api.agent("helper", policy={"subagents": {"mode": "allowlist", "allowed_agents": ["support"]}})

    assert gate.runs("--dry-run", "--strict", text=json.dumps(api.get("/export"))) == 0
    assert "is the same as the saved version" in gate.stderr


@pytest.mark.parametrize(
    ("flags", "text", "error"),
    [
        ((), FILE + "    max_steps: many\n", "agents.yaml, line 5: agents.0.max_steps"),
        (
            (),
            FILE + "    policy: {rules: [{tool: refund, verdict: ask, approvers: ['group:none']}]}\n",
            "line 5: agents.0.policy.rules.0.approvers",
        ),
        ((), "agents: [{name: other}]", "'support', which is not in the file"),
        ((), "agents: [", "agents.yaml, line 1"),
        (("--suite", "gat"), FILE, "There is no suite 'gat'. The tenant has 'gate'."),
        (("--max-cost", "lots"), FILE, "max_cost_usd"),
        (("--timeout", "0"), FILE, "Not finished after 0 s"),
    ],
)
def test_it_exits_2_if_it_could_not_run(api, gate, flags, text, error):
    assert gate.runs(*flags, text=text) == 2

    assert error in gate.stderr
    assert error in gate.reported("error")[-1]
    assert api.get("/evals", status="running") == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_cancels_the_eval(api, desk, gate, number):
    def interrupt():
        desk.model.request()
        os.kill(os.getpid(), number)

    assert gate.runs(meanwhile=interrupt) == 128 + number

    assert [eval["status"] for eval in api.get("/evals")] == ["cancelled"]
    assert "Interrupted" in gate.reported("error")[-1]


def test_a_misspelled_tool_gets_one_warning(gate):
    gate.runs("--dry-run", text=FILE + "    tools: [refnud]\n")

    assert gate.stderr.count("refnud") == 1
