"""What an eval gives the draft, and what it reports."""

import json
from concurrent.futures import ThreadPoolExecutor

from django.db import connection

from handrail_server.runs.evals.recordings import StateCache
from handrail_server.runs.models import Ask, Run, RunningTotal, Task
from tests.support.files import picture, upload
from tests.support.worker import call

LOOK, REFUND = call("look_up", order=7), call("refund", order=7, amount=50)


def test_each_step_gets_its_recorded_history_so_one_difference_hides_no_other(desk, api):
    desk.record(message="Earlier", conversation_key="k")
    run = desk.record([LOOK], [REFUND], conversation_key="k")
    desk.record(message="Later", conversation_key="k")

    larger = call("refund", order=7, amount=90)
    case = desk.case(run, [call("look_up", order=8)], [larger], "Other words.", changes={"system_prompt": "Be brief."})

    for task in desk.tasks:
        recorded = api.get(f"/runs/{run}/steps/{task['step']}/request")
        assert (task["messages"], task["tools"]) == (recorded["messages"], recorded["tools"])
        assert (task["system_prompt"], task["run_id"]) == ("Be brief.", None)
    assert (case["outcome"], case["first_difference"]) == ("changed", 1)
    assert [step["draft"]["outcome"] for step in case["steps"]] == ["changed", "changed", "same"]
    assert [each["content"] for step in case["steps"] for each in step["inputs"]] == ["Hello", "ok", "ok"]
    assert case["steps"][1]["draft"]["calls"][0].items() >= {"arguments": larger["arguments"], "matched": False}.items()
    totals = desk.eval["totals"]
    assert totals.items() >= {"cases": 1, "done": 1, "same": 0, "changed": 1, "error": 0}.items()
    assert totals["side_effects"] == [{"tool": "refund", "gained": 0, "lost": 0, "altered": 1}]
    assert [(totals[of]["input_tokens"], totals[of]["cost_usd"]) for of in ("recorded", "draft")] == [(30, None)] * 2
    assert api.get(f"/agents/{desk.agent}")["system_prompt"] == "Be kind."


def test_replaying_some_runs_of_a_conversation_reads_each_run_once(desk):
    runs = list(Run.objects.filter(id__in=[desk.record(conversation_key="k") for _ in range(6)]).order_by("id"))
    cache, rows = StateCache(), []

    def count_runs(execute, sql, params, many, context):
        if 'FROM "runs_run"' in sql:
            execute(sql, params, many, context)
            rows.extend(context["cursor"].fetchall())
        return execute(sql, params, many, context)

    with connection.execute_wrapper(count_runs):
        steps = [cache.steps_of(run, run.last_sequence) for run in runs[1::2]]

    assert [id for id, *_ in rows] == [run.id for run in runs[::2]]
    assert steps == [StateCache().steps_of(run, run.last_sequence) for run in runs[1::2]]


def test_no_task_reaches_a_tool_worker_and_nothing_else_changes(desk, api, admin):
    total = {"tool": "refund", "verdict": "deny", "total": {"within": 600, "over": 5}}
    api.put(f"/agents/{desk.agent}", memory=True, policy={"rules": [total, {"tool": "memory_*", "verdict": "allow"}]})
    api.agent("other")
    run = desk.record([REFUND])

    def everything():
        paths = ("/runs", "/asks", "/calls", "/agents", f"/agents/{desk.agent}/memories", f"/runs/{run}/events")
        tables = (RunningTotal, Ask, Task)
        return [api.get(path) for path in paths], [
            list(table.objects.filter(tenant_id=admin.tenant.id).values()) for table in tables
        ]

    before = everything()
    eager = [
        LOOK,
        REFUND,
        call("launch_agent", agent_name="other", message="Go"),
        call("ask_human", question="May I?"),
        call("memory_write", title="Note", body="Text"),
    ]
    assert desk.case(run, eager, eager)["outcome"] == "changed"

    assert desk.shop.unread() == desk.model.unread() == []
    assert everything() == before
    assert api.get("/runs", q="Note") == []


def test_the_same_calls_in_another_order_and_other_words_are_the_same(desk):
    run = desk.record([LOOK, call("refund", order=7, note="Sorry")])

    case = desk.case(run, [call("refund", note="Apologies", order=7), LOOK], "All set.", ignore=["refund.note"])

    assert (case["outcome"], case["error"], desk.eval["totals"]["side_effects"]) == ("same", None, [])


def test_a_judge_decides_about_wording_and_its_verdict_is_marked(desk, api):
    run = desk.record([LOOK], answer="You get $5.")
    eval = desk.start([run], judge="wise")
    desk.replies([LOOK], "You get $9.")

    (task,) = desk.replies('{"reason": "Another sum.", "changed": true}')

    assert (task["model"], task["tools"]) == ("wise", [])
    material = json.loads(task["messages"][0]["content"].rpartition("\n")[2])
    assert list(material.values()) == ["Hello", "You get $5.", "You get $9."]
    verdict = {"model": "wise", "changed": True, "reason": "Another sum."}
    assert desk.cases(eval)[run]["report"]["differences"] == [{"step": 2, "kind": "wording", "verdict": verdict}]
    assert desk.ended(eval)["totals"]["changed_by_judge"] == 1


def test_a_judge_that_gives_no_verdict_is_an_error_and_equal_words_need_none(desk):
    run = desk.record()
    assert desk.case(run, "Done.", judge="wise")["outcome"] == "same"
    eval = desk.start([run], judge="wise")
    desk.replies("Finished.")
    desk.replies("Hard to say.")

    case = desk.cases(eval)[run]
    assert case["outcome"] == "error"
    assert "The judge gave no verdict" in case["error"]


def test_the_judge_gets_the_whole_of_long_answers(desk):
    long = "Words. " * 4000
    eval = desk.start([desk.record(answer=f"{long}You get $5.")], judge="wise")
    desk.replies(f"{long}You get $9.")

    (task,) = desk.replies('{"changed": true}')

    assert all(f"You get {sum}." in task["messages"][0]["content"] for sum in ("$5", "$9"))
    desk.ended(eval)


def test_a_reply_that_is_cut_off_is_not_called_the_same(desk, api):
    run = desk.record()
    eval = desk.start([run], judge="wise")
    desk.model.say(desk.model.request(), "First I will", finish_reason="length")

    assert desk.ended(eval)["totals"].items() >= {"same": 0, "error": 1}.items()
    case = api.get(f"/evals/{eval['id']}/cases/{run}")
    assert "cut off" in case["error"]
    assert case["steps"][0]["draft"].items() >= {"outcome": "error", "text": "First I will"}.items()


def test_a_call_that_is_cut_off_is_an_error_unless_a_whole_call_before_it_differs(desk, api):
    run = desk.record([call("refund", amount=5)])
    cut = call("refund") | {"arguments": '{"amou'}
    for before, outcome in (([], "error"), ([call("look_up")], "changed")):
        eval = desk.start([run])
        first, second = sorted((desk.model.request() for _ in range(2)), key=lambda task: task["step"])
        desk.model.say(first, "", *before, cut, finish_reason="length")
        desk.model.say(second, "Done.")
        case = desk.cases(eval)[run]
        assert (case["outcome"], "cut off" in case["error"]) == (outcome, True)
        assert before or case["report"]["side_effects"] == []


def test_a_recorded_call_with_unreadable_arguments_is_not_one_without_arguments(desk, api):
    run = api.send(desk.agent)
    desk.model.calls(broken := call("look_up") | {"arguments": "{oops"})
    desk.model.finishes("Done.")
    api.reaches(run, "completed")

    assert desk.case(run, [call("look_up")], "Done.")["outcome"] == "changed"
    case = desk.case(run, [broken], "Done.")
    assert (case["outcome"], "{oops" in case["steps"][0]["recorded"]["calls"][0]["fault"]) == ("same", True)


def test_a_run_that_has_created_an_agent_is_replayed(desk, api):
    api.put(f"/agents/{desk.agent}", delegation="persisted")
    run = api.send(desk.agent)
    desk.model.calls(create := call("create_agent", name="aide", description="Helps.", instructions="Help."))
    desk.model.say(last := desk.model.request(), "Done.")
    api.reaches(run, "completed")

    assert desk.case(run, [create], "Done.")["outcome"] == "same"
    assert desk.tasks[1]["tools"] == last["tools"] != desk.tasks[0]["tools"]


def test_a_control_replays_the_version_that_was_current_at_the_start(desk, api):
    run = desk.record()
    eval = desk.start([run], changes={"system_prompt": "New."}, control=True)
    tasks = {task["system_prompt"]: task for task in (desk.model.request(), desk.model.request())}
    desk.model.say(tasks["New."], "", REFUND)
    api.put(f"/agents/{desk.agent}", system_prompt="Saved meanwhile.", retry={"max_retries": 0})
    desk.model.fail(tasks["Be kind."], "Busy", error_type="http", http_status=503)

    assert desk.replies("Fine.")[0]["system_prompt"] == "Be kind."
    assert desk.cases(eval)[run].items() >= {"outcome": "changed", "control_outcome": "same"}.items()
    assert desk.ended(eval)["totals"]["control"].items() >= {"same": 1, "changed_only_by_draft": 1}.items()


def test_a_denied_or_edited_call_shows_whether_the_draft_repeats_the_mistake(desk, api):
    api.put(f"/agents/{desk.agent}", policy={"rules": [{"tool": "refund", "verdict": "ask"}]})
    desk.record([LOOK])
    run = api.send(desk.agent)
    desk.model.calls(REFUND)
    api.post(f"/asks/{api.open_asks()[0]['id']}/deny", reason="No")
    desk.model.calls(call("refund", order=7, amount=40))
    api.post(f"/asks/{api.open_asks()[0]['id']}/approve", arguments={"order": 7, "amount": 5})
    desk.shop.returns(desk.shop.tool_task(), "ok")
    desk.model.finishes()
    api.reaches(run, "completed")

    eval = desk.start({"corrected": True})
    desk.replies([REFUND], [call("refund", order=7, amount=5)], "Done.")

    ((found, case),) = desk.cases(eval).items()
    results = [(each["step"], each["correction"], each["result"]) for each in case["report"]["corrections"]]
    assert (found, results) == (run, [(1, "denied", "repeated"), (2, "edited", "matches_edit")])
    assert [each["step"] for each in case["report"]["stopped_calls"]] == [2], "step 1 was asked about then too"
    edited = api.get(f"/evals/{eval['id']}/cases/{run}")["steps"][1]["recorded"]["calls"][0]
    assert (edited["arguments"]["amount"], edited["edited_arguments"]["amount"]) == (40, 5)


def test_it_shows_what_the_drafts_policy_would_stop_given_all_that_came_before(desk):
    desk.record([LOOK], conversation_key="k")
    run = desk.record([LOOK], [LOOK], [REFUND], conversation_key="k")
    rules = [{"tool": "look_up", "verdict": "ask", "after_calls": 2}, {"tool": "refund", "verdict": "deny"}]

    case = desk.case(run, [LOOK], [LOOK], "I can't.", "Done.", changes={"policy": {"rules": rules}})

    assert "refund" not in [tool["name"] for tool in desk.tasks[0]["tools"]]
    stopped = [(each["step"], each["made_by"], each["verdict"]) for each in case["report"]["stopped_calls"]]
    assert stopped == [(2, "both", "ask"), (3, "recording", "deny")]
    assert desk.eval["totals"]["stopped_calls"] == {"ask": 1, "deny": 1}
    assert desk.eval["totals"]["side_effects"] == [{"tool": "refund", "gained": 0, "lost": 1, "altered": 0}]


def test_an_answer_that_breaks_the_output_schema_is_a_change(desk, api):
    api.put(f"/agents/{desk.agent}", output_schema={"type": "object", "required": ["sum"]})
    run = desk.record(answer='{"sum": 1}')

    assert desk.case(run, '{"sum": 2}')["outcome"] == "same"
    assert desk.case(run, "Two")["report"]["differences"][0]["kind"] == "invalid_output"


def test_a_compacted_history_is_given_as_it_was_recorded(desk, api):
    api.put(f"/agents/{desk.agent}", model_config={"context_policy": {"compact_at": 3000, "keep": 1}})
    desk.record(message="Long " * 1000, answer="Longer " * 1000, conversation_key="k")
    run = api.send(desk.agent, "Next", conversation_key="k")
    summary = desk.model.request()
    assert summary["purpose"] == "compact"
    desk.model.say(summary, "The gist.")
    desk.model.say(recorded := desk.model.request(), "Done.")
    api.reaches(run, "completed")

    assert desk.case(run, "Done.")["outcome"] == "same"
    assert desk.tasks[0]["messages"] == recorded["messages"]
    assert "The gist." in json.dumps(recorded["messages"])


def test_another_model_gets_no_provider_part_and_a_sliding_window_is_the_drafts_own(desk, api):
    run = api.send(desk.agent)
    for _ in range(3):
        desk.model.say(desk.model.request(), "", LOOK, provider_part={"signature": "abc"})
        desk.shop.returns(desk.shop.tool_task(), "ok")
    desk.model.finishes()
    replies = [LOOK], [LOOK], [LOOK], "Done."

    desk.case(run, *replies)
    assert "signature" in json.dumps(desk.tasks[1]["messages"])
    desk.case(run, *replies, changes={"model": "another"})
    assert "signature" not in json.dumps(desk.tasks)
    desk.case(run, *replies, changes={"model_config": {"context_strategy": "sliding_window", "context_window": 2}})
    assert [message["role"] for message in desk.tasks[3]["messages"]] == ["user", "assistant", "tool"]


def test_a_history_that_is_too_long_for_the_drafts_model_fails_only_its_case(desk, api):
    api.post("/models", name="small", provider="scripted", context_tokens=8000, script=[{"steps": [{"say": "Hi."}]}])
    long, short = desk.record(message="Long " * 10_000), desk.record()

    cases = desk.cases(desk.start([long, short], changes={"model": "small"}))

    assert (cases[long]["outcome"], cases[short]["outcome"]) == ("error", "same")
    assert "the model 'small' takes 8,000" in cases[long]["error"]


def test_the_worker_can_fetch_the_files_of_the_history(api, connect):
    model = connect(capabilities=["llm"], features=["files"])
    file, other = (upload(api, name, picture()) for name in ("a.png", "b.png"))
    run = api.send(agent := api.agent(), files=[file["id"]])
    model.say(recorded := model.request(), "A picture.")

    api.post("/evals", agent=agent, runs=[run])

    task = model.request()
    assert task["messages"] == recorded["messages"]
    paths = [f"/tasks/{task['task_id']}/files/{each['id']}/content" for each in (file, other)]
    fetched = [api.http.get(path).status_code for path in paths]
    assert fetched == [200, 404]
    model.say(task, "A picture.")


def test_a_fork_replays_only_its_own_steps_and_a_parent_has_the_tools_for_its_child(desk, api):
    api.agent("other")
    run = api.send(desk.agent)
    desk.model.calls(launch := call("launch_agent", agent_name="other", message="Go"))
    desk.model.finishes()
    desk.model.say(last := desk.model.request(), "Done.")
    fork = api.post(f"/runs/{run}/fork", step=1)["run_id"]
    desk.model.finishes()

    assert desk.case(run, [launch], "Done.")["outcome"] == "same"
    assert desk.tasks[1]["tools"] == last["tools"] != desk.tasks[0]["tools"]
    assert [step["step"] for step in desk.case(fork, "Done.")["steps"]] == [2]


def test_a_run_of_a_caller_over_http_is_replayed_with_the_callers_tools_and_history(desk, api):
    tools = [{"type": "function", "function": {"name": "mail", "parameters": {"type": "object"}}}]
    history = [("system", "Answer in French."), ("user", "Hi"), ("assistant", "Salut"), ("user", "Mail Ann")]
    body = {"model": "support", "messages": [{"role": role, "content": text} for role, text in history], "tools": tools}
    with ThreadPoolExecutor(1) as caller:
        reply = caller.submit(api.http.post, f"{api.url}/openai/v1/chat/completions", json=body)
        recorded = desk.model.calls(call("mail", message="Bonjour"))
        assert reply.result().is_success, reply.result().text
    api.post(f"/runs/{recorded['run_id']}/cancel", force=True)

    case = desk.case(recorded["run_id"], [call("mail", message="Adieu")], changes={"system_prompt": "Be brief."})

    (task,) = desk.tasks
    assert (task["messages"], task["tools"]) == (recorded["messages"], recorded["tools"])
    assert task["system_prompt"] == "Be brief.\n\nAnswer in French."
    assert case["report"]["side_effects"] == [{"tool": "mail", "gained": 0, "lost": 0, "altered": 1}]
