"""The workload on LangGraph, with each step checkpointed before the next. It runs in an environment of its own."""

import asyncio
import dataclasses
import json
import sys
import uuid
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import END, START, MessagesState, StateGraph
from psycopg_pool import AsyncConnectionPool

from bench.workload import Workload, measure, tool_result


def agent_graph(turns: int) -> StateGraph:
    async def think(state: MessagesState) -> dict[str, Any]:
        done = len(state["messages"]) // 2
        if done == turns:
            return {"messages": [AIMessage("done")]}
        return {"messages": [AIMessage("", tool_calls=[{"id": f"call{done}", "name": "fetch", "args": {}}])]}

    async def fetch(state: MessagesState) -> dict[str, Any]:
        (call,) = state["messages"][-1].tool_calls
        return {"messages": [ToolMessage(tool_result(), tool_call_id=call["id"])]}

    async def after_thinking(state: MessagesState) -> str:
        return "fetch" if state["messages"][-1].tool_calls else END

    graph = StateGraph(MessagesState)
    graph.add_node(think)
    graph.add_node(fetch)
    graph.add_edge(START, "think")
    graph.add_conditional_edges("think", after_thinking)
    graph.add_edge("fetch", "think")
    return graph


def main(workload: Workload, url: str) -> None:
    async def start() -> tuple[AsyncConnectionPool, Any]:
        pool = AsyncConnectionPool(url, max_size=10, open=False, kwargs={"autocommit": True, "prepare_threshold": 0})
        await pool.open()
        checkpoints = AsyncPostgresSaver(pool)
        await checkpoints.setup()
        return pool, agent_graph(workload.turns).compile(checkpointer=checkpoints)

    async def one_run() -> None:
        config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 2 * workload.turns + 10}
        state = await agent.ainvoke({"messages": [HumanMessage("go")]}, config, durability="sync")
        assert len(state["messages"]) == 2 * workload.turns + 2

    async def runs(count: int) -> None:
        await asyncio.gather(*(one_run() for _ in range(count)))

    with asyncio.Runner() as runner:
        pool, agent = runner.run(start())
        outcome = measure(workload, url, lambda count: runner.run(runs(count)))
        runner.run(pool.close())
    print(json.dumps(dataclasses.asdict(outcome)))


if __name__ == "__main__":
    main(Workload(int(sys.argv[1]), int(sys.argv[2])), sys.argv[3])
