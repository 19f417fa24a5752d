"""When compaction starts, and how much it keeps, for windows of different sizes."""

import pytest

from handrail.wire import to_json
from tests.support.worker import call


def tokens_in(*parts):
    return len(to_json(parts)) // 4


@pytest.mark.parametrize(
    ("name", "window", "max_tokens", "start", "tail", "summary"),
    [
        pytest.param("by-hand", 128_000, 4096, 102_400, 20_000, 4096, id="large, so that the caps hold"),
        pytest.param("gpt-4", 8192, 500, 6553, 2048, 1024, id="small, so that tail and summary scale"),
        pytest.param("gpt-4", 8192, 3000, 4672, 2048, 1024, id="sooner, to leave room for the reply"),
    ],
)
def test_it_starts_at_four_fifths_of_the_window_and_keeps_a_tail_and_a_summary_to_match(
    api, connect, name, window, max_tokens, start, tail, summary
):
    model, turn = connect(capabilities=["llm"], max_frame=2**22), window // 20
    api.send(api.agent(model=name, compaction={}, tools=["list_agents"], model_settings={"max_tokens": max_tokens}))

    sizes = []
    while (task := model.request()).get("purpose") != "compact":
        sizes.append(tokens_in(task["tools"], task["messages"]))
        model.say(task, "Word" * turn, call("list_agents"))
    model.say(task, "Listed often.")
    _summary, _input, *kept = model.request()["messages"]

    growth = sizes[-1] - sizes[-2]
    assert sizes[-1] <= start < sizes[-1] + growth
    assert tail - growth < tokens_in(kept) <= tail
    assert task["max_tokens"] == summary


def test_without_compaction_a_task_too_large_for_its_worker_names_the_setting(api, connect):
    model = connect(capabilities=["llm"], max_frame=4096)
    run_id = api.send(api.agent(tools=["list_agents"]))

    model.say(model.request(), "Word " * 1000, call("list_agents"))

    assert "Set `compaction: {}`" in api.reaches(run_id, "failed")["error"]
