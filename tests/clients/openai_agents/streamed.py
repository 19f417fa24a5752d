"""An agent of the OpenAI Agents SDK that streams, and has typed output."""

from openai import APIError, AsyncOpenAI
from streamed_story import PROMPT, Receipt, look_up, refund, tell

from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool  # noqa: TID251


async def story(api, pieces):
    model = "support" if api == "responses" else OpenAIChatCompletionsModel("support", AsyncOpenAI())
    agent = Agent(name="Shop", model=model, tools=[function_tool(look_up), function_tool(refund)], output_type=Receipt)
    session = SQLiteSession(api)

    async def stream(start):
        result = Runner.run_streamed(agent, start, session=session)
        async for event in result.stream_events():
            if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
                pieces.append(event.data.delta)
        return result.final_output

    try:
        await stream(PROMPT)
    except APIError as error:
        yield error.code
    yield await stream([])


tell(story)
