"""A LangGraph agent that streams, and has typed output."""

from langchain.agents import create_agent
from langchain.agents.structured_output import ProviderStrategy
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from openai import APIError
from streamed_story import PROMPT, Receipt, look_up, refund, tell


async def story(api, pieces):
    model = ChatOpenAI(model="support", use_responses_api=api == "responses")
    agent = create_agent(
        model, [look_up, refund], response_format=ProviderStrategy(Receipt), checkpointer=InMemorySaver()
    )
    thread = {"configurable": {"thread_id": api}}

    async def stream(start):
        async for message, where in agent.astream(start, thread, stream_mode="messages"):
            if where["langgraph_node"] == "model" and message.text:
                pieces.append(message.text)

    try:
        await stream({"messages": PROMPT})
    except APIError as error:
        yield error.code
    await stream(None)
    yield agent.get_state(thread).values["structured_response"]


tell(story)
