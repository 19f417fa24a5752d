"""One attempt at a notification: under a deadline, and with no secret in what comes back."""

import asyncio

import msgspec

from handrail.parcels import Mail, Post
from handrail.wire import Failure, ToolReply, ToolTask
from handrail_server.workers.hosted.launch import BadSetting
from handrail_server.workers.hosted.loader import Loader

SECONDS = 20


class DeliveryService:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    async def serve_tool(self, task: ToolTask) -> ToolReply | Failure:
        try:
            outbound = await self._loader.load("delivery.sending")
        except BadSetting as setting:
            return Failure(str(setting), "transport")  # So the delivery is kept until that is corrected.
        from handrail_server.workers.hosted.delivery import sending

        parcel = msgspec.convert(task.input, Post | Mail)
        try:
            async with asyncio.timeout(SECONDS):
                return await (
                    sending.post(outbound, parcel) if isinstance(parcel, Post) else sending.mail(outbound, parcel)
                )
        except TimeoutError:
            return Failure(f"No answer within {SECONDS} s.", "timeout")
