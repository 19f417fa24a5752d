"""One attempt at a notification: under a deadline, and with no secret in what comes back."""

import asyncio

import msgspec

from handrail.notification_payloads import HttpPost, Mail
from handrail.wire import Failure, ToolReply, ToolTask
from handrail_server.workers.hosted.config import BadSetting
from handrail_server.workers.hosted.lazy_loader import LazyLoader

SECONDS = 20


class NotificationService:
    def __init__(self, loader: LazyLoader) -> None:
        self._loader = loader

    async def serve_tool(self, task: ToolTask) -> ToolReply | Failure:
        try:
            outbound = await self._loader.load("notifications.senders")
        except BadSetting as setting:
            return Failure(str(setting), "transport")  # So the delivery is kept until that is corrected.
        from handrail_server.workers.hosted.notifications import senders

        parcel = msgspec.convert(task.input, HttpPost | Mail)
        try:
            async with asyncio.timeout(SECONDS):
                return await (
                    senders.post(outbound, parcel) if isinstance(parcel, HttpPost) else senders.mail(outbound, parcel)
                )
        except TimeoutError:
            return Failure(f"No answer within {SECONDS} s.", "timeout")
