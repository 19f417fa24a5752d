"""Packs several frames into one WebSocket message. Under load, a message costs more than handling its frame."""

from collections import deque

FEATURE = "bundles"
"""The name under which both sides agree to bundles, in the join."""
MAX_FRAMES = 64

_SEPARATOR = "\x1e"
"""The record separator of RFC 7464, which JSON text never contains."""
_MAX_CHARS = 64 * 1024


def take(waiting: deque[str], max_bytes: int) -> str:
    """Removes the first waiting frame and any later ones that fit, and joins them into one message."""
    frames = [waiting.popleft()]
    room = min(max_bytes // 4, _MAX_CHARS) - len(frames[0])
    while waiting and len(waiting[0]) < room and len(frames) < MAX_FRAMES:
        room -= len(waiting[0]) + 1
        frames.append(waiting.popleft())
    return _SEPARATOR.join(frames)


def frames_in(message: str) -> list[str]:
    """Splits a message into frames. If it has more than `MAX_FRAMES`, the last item holds the rest and is invalid."""
    return message.split(_SEPARATOR, MAX_FRAMES - 1)
