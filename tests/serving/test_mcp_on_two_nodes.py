"""An MCP session lives on one node, so a run on another node has its calls sent there."""

from tests.mcp.conftest import remote, running  # noqa: F401
from tests.serving.test_two_nodes import nodes, pytestmark  # noqa: F401
from tests.support.waiting import until
from tests.support.worker import HandWorker, call


def test_calls_follow_the_session_to_its_node(nodes, remote):  # noqa: F811
    api = nodes[0].api()
    remote.offer_browser()
    api.post("/mcp-servers", name="crm", url=remote.url)
    agent_id = api.agent()

    def run_on(node, made):
        with HandWorker(node.url, api.key, capabilities=["llm"]) as model:
            run_id = api.send(agent_id, conversation_key="ann")
            model.calls(made)
            result = model.finishes()[-1]
            until(lambda: api.run(run_id)["ended_at"])
        return result

    run_on(nodes[1], call("open", url="the page"))
    assert [run_on(node, call("read")) for node in nodes * 2] == ["the page"] * 4
