"""The workload on LangGraph, with each step checkpointed before the next."""

import contextlib
import itertools
import uuid
from collections.abc import AsyncIterator
from typing import Annotated, Any, TypedDict

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import _messages_delta_reducer
from psycopg_pool import AsyncConnectionPool

from bench.peers.loop import OneRun
from bench.workload import tool_result

_CONNECTIONS = 10


class DeltaState(TypedDict):
    """A state that stores only what each step adds. LangGraph has this feature in beta."""

    messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]


def agent_graph(turns: int, schema: type) -> StateGraph:
    async def think(state: dict) -> dict[str, Any]:
        done = len(state["messages"]) // 2
        if done == turns:
            return {"messages": [AIMessage("done")]}
        return {"messages": [AIMessage("", tool_calls=[{"id": f"call{done}", "name": "fetch", "args": {}}])]}

    async def fetch(state: dict) -> dict[str, Any]:
        (call,) = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(tool_result(), tool_call_id=call["id"])]}

    async def after_thinking(state: dict) -> str:
        return "fetch" if state["messages"][-1].tool_calls else END

    graph = StateGraph(schema)
    graph.add_node(think)
    graph.add_node(fetch)
    graph.add_edge(START, "think")
    graph.add_conditional_edges("think", after_thinking)
    graph.add_edge("fetch", "think")
    return graph


@contextlib.asynccontextmanager
async def engine(turns: int, url: str, *, deltas: bool = False) -> AsyncIterator[OneRun]:
    """Makes a saver for each connection, because a saver uses one connection at a time. That is about 50% faster than
    one saver.
    """
    options = {"autocommit": True, "prepare_threshold": 0}
    async with AsyncConnectionPool(url, max_size=_CONNECTIONS, open=False, kwargs=options) as pool:
        await AsyncPostgresSaver(pool).setup()
        graph = agent_graph(turns, DeltaState if deltas else MessagesState)
        agents = itertools.cycle([graph.compile(checkpointer=AsyncPostgresSaver(pool)) for _ in range(_CONNECTIONS)])

        async def one_run() -> None:
            config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 2 * turns + 10}
            state = await next(agents).ainvoke({"messages": [HumanMessage("go")]}, config, durability="sync")
            assert len(state["messages"]) == 2 * turns + 2

        yield one_run
