"""A pydantic-ai agent that streams, and has typed output."""

from pydantic_ai import Agent, ModelAPIError, TextPart, TextPartDelta, capture_run_messages
from streamed_story import PROMPT, Receipt, look_up, refund, tell


async def story(api, pieces):
    async def collect(_, events):
        async for event in events:
            if event.event_kind == "part_start" and isinstance(event.part, TextPart):
                pieces.append(event.part.content)
            elif event.event_kind == "part_delta" and isinstance(event.delta, TextPartDelta):
                pieces.append(event.delta.content_delta)

    agent = Agent(f"openai-{api}:support", tools=[look_up, refund], output_type=Receipt)
    code = None
    with capture_run_messages() as messages:
        try:
            await agent.run(PROMPT, event_stream_handler=collect)
        except ModelAPIError as error:
            code = error.provider_error_code
    yield code
    yield (await agent.run(message_history=messages, event_stream_handler=collect)).output


tell(story)
