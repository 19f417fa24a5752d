"""The scripted provider."""

import json
import time

import pytest
from pydantic import ValidationError

from handrail.providers.scripted import Scene
from handrail.wire import MIB, AssistantMessage, Failure, ProposedCall, ToolMessage, UserMessage


@pytest.fixture
def play(hosted):
    def play(script, said="Hi", results=(), **task):
        messages = [UserMessage("An earlier run"), AssistantMessage("Done"), UserMessage(said)]
        if results:
            messages += [AssistantMessage("Earlier"), ToolMessage("a", "tool", "stale"), AssistantMessage("Now")]
            messages += [ToolMessage("b", "tool", result) for result in results]
        return hosted.call("scripted", endpoint={"script": script}, messages=messages, **task)

    return play


def only(*steps):
    return [{"steps": list(steps)}]


def test_the_first_scene_that_fits_the_agent_and_the_input_is_played(play):
    script = [
        {"agent": "billing", "when": "REFUND", "steps": [{"say": "billing refund"}]},
        {"when": "refund", "steps": [{"say": "any refund"}]},
        {"steps": [{"say": "anything"}]},
    ]

    assert play(script, "A Refund, please", agent="billing").content == "billing refund"
    assert play(script, "A Refund, please", agent="support").content == "any refund"
    assert play(script, "Hello", agent="billing").content == "anything"


@pytest.mark.parametrize("script", [None, [{"when": "earlier", "steps": [{"say": "No"}]}]])
def test_without_a_scene_it_says_what_it_is_and_repeats_the_input(play, script):
    reply = play(script, "Anyone {result}?")

    assert "scripted model" in reply.content
    assert reply.content.endswith("Anyone {result}?")


def test_the_step_picks_the_turn_and_past_the_end_it_says_the_results(play):
    script = only({"calls": [{"name": "look", "arguments": {"for": ["{input}", 1]}}]}, {"say": "Found {result}"})

    first = play(script, "keys")
    assert (first.tool_calls, first.finish_reason) == ((ProposedCall("look", {"for": ["keys", 1]}),), "tool_call")
    assert play(script, results=["one", "two"], step=2).content == "Found one\ntwo"
    assert play(script, results=["one"], step=3).content == "one"
    assert play(script, step=3).content == "The scripted model has no more steps."


def test_other_braces_stay_and_filled_text_is_not_filled_again(play):
    reply = play(only({"say": "{input} {result} {other} {{}}"}), "{result}", results=["{input} \\1"])

    assert reply.content == "{result} {input} \\1 {other} {{}}"


def test_a_sub_agents_report_comes_to_its_output_or_error(play):
    reports = [{"child_id": 1, "output": "42"}, {"child_id": 2, "output": None, "error": "Lost"}]
    others = [{"child_id": 3, "status": "running"}, {"output": "not a report"}]

    reply = play(only({"say": "{result}"}), results=[json.dumps(result) for result in reports + others])

    assert reply.content.split("\n") == ["42", "Lost", *map(json.dumps, others)]


def test_text_is_streamed_word_by_word_over_the_delay(hosted):
    times = {}
    task = hosted.task("scripted", endpoint={"script": only({"say": "One two  three\n", "delay": 0.15})})

    start = time.monotonic()
    hosted.run(hosted.service.serve_model(task, lambda word: times.update({word: time.monotonic() - start})))

    assert list(times) == ["One ", "two  ", "three\n"]
    assert times["three\n"] >= 0.09
    assert time.monotonic() - start >= 0.14


def test_a_very_long_text_is_streamed_whole(hosted, play):
    reply = play(only({"say": "{input}"}), "word " * 5000)

    assert "".join(hosted.streamed) == reply.content == "word " * 5000


def test_a_delay_past_the_deadline_times_out(play):
    assert play(only({"calls": [{"name": "look"}], "delay": 60}), settings={"timeout": 0.01}).error_type == "timeout"


def test_an_error_step_fails_as_a_provider_would(play):
    failure = play(only({"error": {"status": 503, "message": "Busy"}}))

    assert failure == Failure("The provider answered 503: Busy", "http", 503)


def test_usage_grows_with_what_was_read_and_written(play):
    short, long = (play(only({"say": "{input}"}), said).usage for said in ("Hi", "Hi " * 100))

    assert 0 < short.input_tokens < long.input_tokens
    assert 0 < short.output_tokens < long.output_tokens


def test_a_script_cannot_multiply_a_large_input(play):
    assert play(only({"say": "{input}" * 1000}), "x" * MIB).error_type == "refused"


def test_a_wrong_script_is_refused_with_the_place(play):
    assert play(only({"say": 5})).error.startswith("The script is wrong at 0.steps.0.say")


@pytest.mark.parametrize(
    "step",
    [
        {},
        {"says": "Hi"},
        {"say": "Hi", "delay": "1"},
        {"say": "Hi", "delay": -1},
        {"error": {"status": 200}},
        {"calls": [{"name": "look"}], "error": {"status": 500}},
    ],
)
def test_a_scene_takes_only_steps_that_can_be_played(step):
    with pytest.raises(ValidationError):
        Scene.model_validate({"steps": [step]})
