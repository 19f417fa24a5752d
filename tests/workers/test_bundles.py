"""Several frames in one WebSocket message."""

import json
import random
from collections import deque

from handrail import bundles
from handrail.wire import frame
from tests.support.worker import call, tool

AWKWARD = "a\x1eb\n😀"


def test_bundles_keep_frames_whole_in_order_and_within_the_limit():
    die = random.Random(1)
    for _ in range(200):
        frames = [frame("e", AWKWARD + "😀" * die.choice([0, 0, 50, 900])) for _ in range(die.randrange(1, 200))]
        waiting, limit, received = deque(frames), die.choice([0, 1024, 2**24]), []
        while waiting:
            taken = bundles.frames_in(message := bundles.take(waiting, limit))
            assert len(taken) == 1 or len(message.encode()) <= limit
            received += taken
        assert received == frames


def test_only_a_worker_that_asks_for_bundles_gets_them(connect):
    beats = [frame("heartbeat", {}, ref=f"beat {n}", topic="phoenix") for n in range(3)]
    for features, messages in ((["bundles"], [[0, 1, 2]]), ([], [[0], [1], [2]])):
        worker = connect(features=features)
        worker.socket.send("\x1e".join(beats))
        for numbers in messages:
            refs = [json.loads(text)[1] for text in worker.socket.recv(30).split("\x1e")]
            assert refs == [f"beat {n}" for n in numbers]


def test_a_broken_frame_costs_its_bundle_no_other_and_the_separator_stays_text(api, model, connect):
    worker = connect(tools=[tool("read")])
    api.send(api.agent())
    model.calls(call("read"))
    result = {"task_id": worker.tool_task()["task_id"], "status": "ok", "result": AWKWARD}

    worker.socket.send("{\x1e" + frame("tool_result", result, ref="result"))

    assert "malformed" in worker.reply_to(None)["response"]["reason"]
    assert (worker.reply_to("result")["status"], model.finishes()) == ("ok", [AWKWARD])


def test_a_message_of_separators_gets_a_bounded_number_of_replies(connect):
    worker = connect()
    worker.socket.send("\x1e" * 100_000)
    assert len(worker.unread()) == bundles.MAX_FRAMES
