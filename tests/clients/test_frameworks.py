"""Agents of LangGraph, the OpenAI Agents SDK and pydantic-ai, with Handrail as their model.

Each framework has two programs: the one in its guide, and `streamed.py`, which has typed output and uses both of
OpenAI's APIs. In each, the model makes a call that is allowed, one that is denied and one that waits for approval. All
programs then wait for Enter, while the server is killed and started again and the approver edits the call.
"""

import contextlib
import json
import subprocess
from dataclasses import dataclass, field

import pytest

from handrail_server.agents.yaml_text import read_yaml
from tests.clients.environments import ENV, HERE, python
from tests.docs.manual import ROOT, blocks
from tests.support.api import Api
from tests.support.provider import Call, MockProvider, Reply
from tests.support.server import Server

FRAMEWORKS = ("langgraph", "openai_agents", "pydantic_ai")
APIS = ("chat", "responses")
CALLS = [
    Call("look_up", {"order": 1042}),
    Call("refund", {"order": 1042, "amount": 5000}),
    Call("refund", {"order": 1042, "amount": 250}),
]


def respond(request):
    results = [message.text for message in request.messages if message.role == "tool"]
    if len(results) < len(CALLS):
        return Reply("One moment. " if not results else "", [CALLS[len(results)]])
    receipt = {"refunded": 200 if "Refunded 200." in results[-1] else 0}
    if "final_result" in request.tools:
        return Reply(calls=[Call("final_result", receipt)])
    return json.dumps(receipt) if request.body.get("response_format") else f"I refunded {receipt['refunded']}."


@dataclass
class Program:
    """One caller, with a tenant and a model of its own."""

    api: Api
    process: subprocess.Popen
    before: list[str] = field(default_factory=list)
    """The lines that it printed before the restart."""
    after: list[str] = field(default_factory=list)
    asks: list[dict] = field(default_factory=list)
    model_requests: list = field(default_factory=list)


def start(stack, server, provider, framework, kind):
    name = f"{framework}-{kind}".replace("_", "-")
    guide = {
        block.language: block.text for block in blocks(ROOT / f"docs/guides/connect-{framework}.md".replace("_", "-"))
    }
    api = server.api(name)
    model = {"provider": "openai-compatible", "model_id": name, "context_tokens": 50_000, "output_tokens": 500}
    api.post("/models", name="main", base_url=provider.url, default=True, **model)
    api.post("/apply", **read_yaml(guide["yaml"]))
    key = api.post("/keys", role="client", agent="support")["key"]
    env = ENV | {"OPENAI_BASE_URL": f"{server.url}/openai/v1", "OPENAI_API_KEY": key, "PYTHONPATH": str(server.folder)}
    script = ["-c", guide["python"]] if kind == "guide" else [HERE / framework / "streamed.py"]
    process = stack.enter_context(
        subprocess.Popen(
            [*python(framework), "-u", *script], env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
    )
    stack.callback(process.kill)
    return name, Program(api, process)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """Runs all the programs to their ends, and gives them by framework and kind."""
    with contextlib.ExitStack() as stack:
        provider = stack.enter_context(MockProvider(respond))
        server = stack.enter_context(Server(tmp_path_factory.mktemp("frameworks")))
        server.env["HANDRAIL_MAX_HOLD_SECONDS"] = "6"  # A stream has begun by then, so its error is an event.
        server.start()
        # Only this one module may be on their path: the folders beside it have the names of the frameworks' packages.
        (server.folder / "streamed_story.py").symlink_to(HERE / "streamed_story.py")
        kinds = [(framework, kind) for framework in FRAMEWORKS for kind in ("guide", "streamed")]
        named = dict(start(stack, server, provider, *each) for each in kinds)

        for program in named.values():
            for line in program.process.stdout:
                program.before.append(line.strip())
                if "press Enter" in line:
                    break
        server.kill()
        server.start()

        for program in named.values():
            program.asks = program.api.get("/asks", status="open")
            for ask in program.asks:
                program.api.post(f"/asks/{ask['id']}/approve", arguments={"order": 1042, "amount": 200})
        for name, program in named.items():
            program.after = program.process.communicate("\n", timeout=60)[0].splitlines()
            program.model_requests = [request for request in provider.requests if request.model == name]
        assert (provider.faults, server.command("verify")) == ([], "")
        yield dict(zip(kinds, named.values(), strict=True))


def check_the_record(program, count):
    """Each of the program's `count` pieces of work is one run, for which the model was called once a turn."""
    assert program.process.returncode == 0
    assert len(program.model_requests) == 4 * count
    _, denial, edited = (message.text for message in program.model_requests[-1].messages if message.role == "tool")
    assert "denied by policy" in denial
    assert "Refunded 200." in edited
    runs = program.api.get("/runs")
    assert sorted(run["id"] for run in runs) == sorted(ask["run_id"] for ask in program.asks)
    assert [run["state"] for run in runs] == ["completed"] * count


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_the_guides_agent_has_a_call_allowed_one_denied_and_one_edited_across_a_restart(programs, framework):
    program = programs[framework, "guide"]

    (looked_up, pending), (ask,) = program.before, program.asks
    assert looked_up == "Looking up 1042"
    assert f"/inbox/{ask['id']}" in pending
    assert program.after == ["Refunding 200", "I refunded 200."]
    check_the_record(program, 1)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_an_agent_does_the_same_over_streams_of_either_api_and_its_typed_output_needs_no_rule(programs, framework):
    program = programs[framework, "streamed"]

    pending = json.dumps(dict.fromkeys(APIS, "approval_pending"))
    assert program.before == ["Looking up 1042", "Looking up 1042", f"{pending} Then press Enter."]
    assert program.after[:-1] == ["Refunding 200", "Refunding 200"]
    typed_text = "" if framework == "pydantic_ai" else '{"refunded": 200}'  # pydantic-ai's comes as a call.
    for api in APIS:
        seen = json.loads(program.after[-1])[api]
        assert seen["output"] == {"refunded": 200}
        assert "".join(seen["pieces"]) == f"One moment. {typed_text}"
    check_the_record(program, 2)
