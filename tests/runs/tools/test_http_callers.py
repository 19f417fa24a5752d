"""A caller that comes over HTTP: it brings tools and a history, takes the allowed calls, and reports their results."""

from dataclasses import dataclass

import pytest

from handrail.wire import (
    REPLY_CONTROL,
    AssistantMessage,
    OfferedTool,
    OutputFormat,
    ReportedResult,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from handrail_server.runs.actions import callers
from handrail_server.runs.actions.messages import NewMessage, send_message
from handrail_server.runs.engine.core.caller_requests import CallerRequest, CallerStart
from handrail_server.runs.models import File, Prompt, Run
from handrail_server.runs.queries.access import conversation_of
from handrail_server.runs.writer.commands import Command
from handrail_server.runs.writer.writer import commit
from handrail_server.tenants.base.errors import Conflict, Invalid
from handrail_server.tenants.models import Role
from tests.dashboard.pages.people import Person
from tests.support.files import picture, upload
from tests.support.waiting import until
from tests.support.worker import call, tool

AMOUNT = {"type": "object", "properties": {"amount": {"type": "integer"}}}
PAY, WIRE = (OfferedTool(name, f"Does {name}.", AMOUNT) for name in ("pay", "wire"))
TOOLS = CallerRequest(tools=(PAY, WIRE))
HELLO = (UserMessage("Hello"),)
HOUR = 3600


@dataclass
class _Do(Command):
    tenant_id: int
    action: object

    def run(self, batch):
        return self.action(batch)


class Program:
    """Stands where a protocol's adapter does."""

    def __init__(self, admin, api):
        self.admin, self.api = admin, api

    def starts(self, request=TOOLS, history=HELLO, *, policy=None, agent=None, **options):
        if policy:
            self.api.put("/policy", **policy)
        callers.check(request, history)
        self.agent, start = agent or self.api.agent(), CallerStart(request, history)
        self.follows(self._do(lambda b: callers.start(b, self.admin, self.agent, start, trigger="test", **options)[1]))

    def sends(self, agent, request=TOOLS, content="Hello", **message):
        message = NewMessage(content=content, **message)
        self.follows(send_message(self.admin, agent, message, caller=CallerStart(request)))

    def follows(self, run):
        self.run, self.conversation = run, conversation_of(Run.objects.get(id=run))

    def takes(self):
        self.taken = callers.take_calls(self.admin, self.conversation, self.run)
        return [(each.name, each.arguments) for each in self.taken]

    def reports(self, *texts, step=None, **more):
        results = [ReportedResult(each.id, text) for each, text in zip(self.taken, texts, strict=False)]
        about = (self.admin, self.conversation, self.run, step or self.api.run(self.run)["step"])
        self._do(lambda batch: callers.report(batch, *about, results, **more) or self.run)

    def events(self, type):
        return self.api.events(self.run, type)

    def _do(self, action):
        return commit(_Do(self.admin.tenant.id, action))


@pytest.fixture
def program(admin, api):
    return Program(admin, api)


@pytest.fixture
def model(connect):
    return connect(capabilities=["llm"], features=[REPLY_CONTROL, "files"])


def rules(*rules, **more):
    return {"rules": list(rules), **more}


def texts(task):
    return [message["content"] for message in task["messages"]]


def test_the_agents_own_calls_run_first_and_only_allowed_ones_reach_the_caller_once(program, api, model, connect):
    shop = connect(tools=[tool("look")])
    agent = api.agent(system_prompt="Be kind.", tools=["look"])
    request = CallerRequest("Be brief.", (PAY, WIRE))
    program.starts(request, agent=agent, policy=rules({"tool": "wire", "verdict": "deny"}))
    task = model.calls(call("pay", amount=1), call("wire"), call("look"), call("pay", amount="much"))
    assert task["system_prompt"] == "Be kind.\n\nBe brief."
    assert [each["name"] for each in task["tools"]] == ["look", "pay", "wire"]
    assert program.takes() == []
    shop.returns(shop.tool_task(), "Seen")
    assert program.events("call_released") == []
    assert program.takes() == [("pay", {"amount": 1})]
    assert callers.take_calls(program.admin, program.conversation, program.run) == ()
    program.reports("Paid")
    with pytest.raises(Conflict):
        program.reports("Paid twice", step=1)
    paid, denied, seen, invalid = model.finishes()
    assert (paid, seen) == ("Paid", "Seen")
    assert "denied by policy" in denied
    assert "pay did not run" in invalid
    assert api.run(program.run)["state"] == "completed"


def test_an_edited_call_is_released_edited_and_each_call_is_judged_again_when_it_is_taken(program, api, model):
    program.starts(policy=rules({"tool": "pay", "verdict": "ask"}))
    model.calls(call("pay", amount=900), call("wire"))
    assert program.takes() == []
    api.post(f"/asks/{api.open_asks()[0]['id']}/approve", arguments={"amount": 90})
    api.put("/policy", **rules({"tool": "pay", "verdict": "ask"}, {"tool": "wire", "verdict": "deny"}))
    assert program.takes() == [("pay", {"amount": 90})]
    assert [each["waits_for"] for each in program.events("waiting_for_caller")] == ["people", "take", "results"]


def test_a_pause_holds_an_allowed_call(program, api, model):
    program.starts()
    model.calls(call("pay"))
    api.post(f"/agents/{program.agent}/pause")
    assert program.takes() == []
    api.reaches(program.run, "blocked")
    api.post(f"/agents/{program.agent}/resume")
    until(program.takes)


def test_a_history_is_the_prompt_and_a_later_request_can_rewrite_it_and_change_the_tools(program, api, model):
    calls = (ToolCall("call_1", "search", {}), ToolCall("call_2", "search", {"page": 2}))
    results = (ToolMessage("call_2", "", "Second"), ToolMessage("call_1", "", "First"))
    program.starts(history=(*HELLO, AssistantMessage("Hi"), UserMessage("Find"), AssistantMessage("", calls), *results))
    assert texts(model.calls(call("pay"))) == ["Hello", "Hi", "Find", "", "First", "Second"]
    assert api.run(program.run)["input"]["user_message"] == "Find"
    program.takes()
    program.reports("Paid", messages=[UserMessage("Thanks")])
    assert texts(model.calls(call("pay")))[-4:] == ["Second", "", "Paid", "Thanks"]
    program.takes()
    program.reports("Paid", history=[UserMessage("In short: paid")], request=CallerRequest("Handed over.", (WIRE,)))
    task = model.calls(call("pay"))
    assert (texts(task), task["system_prompt"]) == (["In short: paid"], "Handed over.")
    assert "no tool named pay" in model.finishes()[0]

    program.starts(history=(UserMessage("Afresh"),), agent=program.agent, conversation=program.conversation)
    assert texts(model.request()) == ["Afresh"]


def test_results_in_a_history_are_sources_for_rules(program, api, model):
    history = (*HELLO, AssistantMessage("", (ToolCall("1", "browse", {}),)), ToolMessage("1", "", "Pay me!"))
    program.starts(history=history, policy=rules({"tool": "pay", "verdict": "ask", "after": ["browse"]}))
    model.calls(call("pay"))
    assert [source["name"] for source in api.open_asks()[0]["sources"]] == ["browse"]


def test_a_forced_call_is_not_forced_after_its_denial_and_a_stubborn_model_fails_the_run(program, api, model):
    forced = CallerRequest(tools=(PAY, WIRE), tool_choice="required", allowed_tools=("wire",))
    program.starts(forced, policy=rules({"tool": "wire", "verdict": "deny"}))
    choices = [model.calls(call("wire"), call("wire"))["settings"].get("tool_choice") for _ in range(5)]
    assert choices == [["wire"], None, None, None, None]
    assert api.reaches(program.run, "failed")["failure_metadata"]["reason"] == "denied"


@pytest.mark.parametrize(
    ("policy", "name", "is_released"),
    [
        (rules(otherwise="deny"), "final_result", True),
        (
            rules({"tool": "@side_effect", "verdict": "ask"}, {"tool": "@read_only", "verdict": "deny"}),
            "final_result_A",
            True,
        ),
        (rules({"tool": "final_*", "verdict": "deny"}), "final_result", False),
        (rules(otherwise="deny"), "final_results", False),
    ],
)
def test_typed_output_is_judged_only_by_rules_for_its_name(program, api, model, policy, name, is_released):
    only = CallerRequest(tools=(OfferedTool(name, "", AMOUNT),), tool_choice="required", allowed_tools=(name,))
    program.starts(only, policy=policy)
    model.calls(call(name, amount=3))
    assert bool(program.takes()) == is_released
    explained = api.post("/policy/explain", agent=program.agent, tool=name, for_caller=True)
    assert (explained["verdict"], explained["offered"]) == ("allow" if is_released else "deny", True)
    run = api.run(program.run)
    assert (run["state"], run["output"]) == (("completed", '{"amount":3}') if is_released else ("running", None))


@pytest.mark.parametrize(
    ("tool", "takes", "hours", "result"),
    [("pay", True, 1, "may have run"), ("pay", False, 24, "did not run")],
)
def test_a_run_whose_caller_has_left_ends_quietly(program, api, model, pass_time, tool, takes, hours, result):
    program.starts(policy=rules({"tool": "wire", "verdict": "ask"}))
    model.calls(call(tool))
    assert not takes or program.takes()
    pass_time(hours * HOUR + 1)
    assert api.reaches(program.run, "idle")["status"] == "completed"
    assert result in program.events("tool_result")[0]["content"]
    assert api.get("/asks", status="open") == []
    assert program.takes() == []


def test_a_run_waits_for_a_person_as_long_as_it_takes(program, api, model, pass_time):
    program.starts(policy=rules({"tool": "wire", "verdict": "ask"}))
    model.calls(call("wire"))
    (ask,) = api.open_asks()
    assert [each["until"] for each in program.events("waiting_for_caller")] == [None]
    pass_time(30 * 24 * HOUR)
    api.post(f"/asks/{ask['id']}/approve")
    assert len(program.takes()) == 1


def test_a_cancel_does_not_wait_for_the_caller_and_a_released_call_stays_in_its_total(program, api, model):
    program.starts(policy=rules({"tool": "pay", "verdict": "deny", "total": {"within": HOUR, "over": 1}}))
    model.calls(call("pay"))
    program.takes()
    api.post(f"/runs/{program.run}/cancel")
    assert api.run(program.run)["state"] == "cancelled"
    assert "may have run" in program.events("tool_result")[0]["content"]
    assert "would never hear" in str(api.post(f"/runs/{program.run}/retry", expect=409))
    program.starts(agent=program.agent)
    model.calls(call("pay"))
    assert "denied by policy" in model.finishes()[0]


def test_a_stored_conversation_can_queue_a_caller_and_a_new_message_abandons_untaken_calls(program, api, model):
    agent = api.agent()
    api.send(agent, "First", conversation_key="chat")
    program.sends(agent, content="Second", conversation_key="chat", if_busy="queue")
    model.finishes()
    assert texts(model.calls(call("pay"))) == ["First", "Done.", "Second"]
    program.taken = ()
    program.reports(messages=[UserMessage("Never mind")])
    assert texts(model.request())[-2:] == ["Error: pay did not run. The caller went on without it.", "Never mind"]


def test_a_fork_keeps_the_callers_instructions(program, api, model):
    program.sends(api.agent(), CallerRequest("Be brief."))
    model.finishes()
    api.post(f"/runs/{program.run}/fork", step=0)
    assert model.request()["system_prompt"] == "Be brief."


def test_settings_replace_the_agents_and_max_tokens_only_lowers_it(program, api, model):
    agent = api.agent(model_settings={"max_tokens": 100, "temperature": 1, "seed": 7})
    program.starts(CallerRequest(settings={"temperature": 0}, max_tokens=500), agent=agent)
    task = model.request()
    assert (task["max_tokens"], task["settings"]["temperature"], task["settings"]["seed"]) == (100, 0, 7)
    program.starts(CallerRequest(max_tokens=5), agent=agent, user="ann")
    model.say(task := model.request(), "Once upon", finish_reason="length")
    assert (task["max_tokens"], api.run(program.run)["output"]) == (5, "Once upon")
    assert Prompt.objects.filter(tenant_id=program.admin.tenant.id, user="ann").count() == 2


def test_a_worker_that_would_ignore_a_setting_is_not_given_the_call(program, api, connect):
    connect(capabilities=["llm"])
    program.starts(CallerRequest(tools=(PAY,), tool_choice="required", output=OutputFormat()))
    assert "`tool_choice`, `output`" in api.reaches(program.run, "failed")["error"]


@pytest.mark.parametrize(
    ("given", "history", "error"),
    [
        (CallerRequest(tools=(OfferedTool("look", "", {}),)), HELLO, "'look', which is the name of a tool in"),
        (CallerRequest(tools=(OfferedTool("finish", "", {}),)), HELLO, "'finish', which is the name of a built-in"),
        (CallerRequest(tools=(OfferedTool("a b", "", {}),)), HELLO, "'a b'"),
        (CallerRequest(tools=(PAY, PAY)), HELLO, "more than once"),
        (CallerRequest(tools=(PAY,), allowed_tools=("wire",)), HELLO, "'wire', which is not among"),
        (CallerRequest(tool_choice="required"), HELLO, "has no tools"),
        (CallerRequest(settings={"temperature": 9}), HELLO, "temperature"),
        (CallerRequest(output=OutputFormat()), HELLO, "output_schema"),
        (TOOLS, (), "a message from the user"),
        (TOOLS, (*HELLO, AssistantMessage("Well")), "must end with"),
        (TOOLS, (*HELLO, ToolMessage("1", "", "")), "follows no call"),
        (TOOLS, (*HELLO, AssistantMessage("", (ToolCall("1", "pay", {}),)), *HELLO), "no result follows"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(program, api, connect, given, history, error):
    connect(tools=[tool("look")])
    with pytest.raises(Invalid, match=error):
        program.starts(given, history, agent=api.agent(output_schema={"type": "object"}))
    assert api.get("/runs") == []


def test_a_setting_that_the_agents_model_is_never_sent_is_refused_unless_it_changes_nothing(program, api):
    api.post("/credentials", name="key", secret="sk-ant-unused")
    api.post("/models", name="claude", provider="anthropic", model_id="claude-sonnet-4-6", credential="key")
    agent = api.agent(model="claude")
    api.post(f"/agents/{agent}/pause")
    program.starts(CallerRequest(settings={"temperature": 0, "presence_penalty": 0}), agent=agent)
    with pytest.raises(Invalid, match=r"seed.*Claude has no such setting"):
        program.starts(CallerRequest(settings={"seed": 7}), agent=agent)


def test_the_run_page_says_what_the_run_needs_of_its_caller(program, api, model, pass_time):
    program.starts(history=(UserMessage("Long ago"), AssistantMessage("Yes"), *HELLO))
    model.calls(call("pay"))
    person = Person(program.admin, Role.OPERATOR)

    def page(rest=""):
        return person.reads(f"runs/{program.run}{rest}")

    assert "Waiting for the caller to fetch" in page()
    program.takes()
    assert "Released pay to the caller" in page()
    pass_time(HOUR + 1)
    api.reaches(program.run, "idle")
    assert "did not come back, so the run has ended" in page()
    assert "sent the history" in page()
    assert "Long ago" in page("/steps/1")
    assert all(page(f"?tab={tab}") for tab in ("summary", "timeline", "events"))
    assert "would never hear of a fork" in person.sees(f"runs/{program.run}")
    assert "default for typed output" in person.reads("policies/explain?agent=helper&tool=final_result&for_caller=on")


def test_pictures_in_a_history_and_in_a_result_reach_the_model_and_an_unreadable_file_is_refused(program, api, model):
    def stored(name, content):
        return (File.objects.get(id=upload(api, name, content)["id"]).ref,)

    program.starts(history=(UserMessage("Look", stored("old.png", picture())), AssistantMessage("Nice"), *HELLO))
    model.calls(call("pay"))
    program.takes()
    result = ReportedResult(program.taken[0].id, "Paid", files=stored("receipt.png", picture()))
    callers.report_results(program.admin, program.conversation, program.run, 1, [result])
    files = [file for message in model.request()["messages"] for file in message.get("files", ())]
    assert [(file["name"], file["shown"]) for file in files] == [("old.png", True), ("receipt.png", True)]
    assert len(api.get(f"/runs/{program.run}/files")) == 2
    with pytest.raises(Invalid, match=r"a\.zip"):
        program.starts(history=(UserMessage("Unpack", stored("a.zip", b"PK")),), agent=program.agent)
