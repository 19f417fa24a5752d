"""Converts the result of an MCP tool to the text that a model reads."""

from typing import Any

from mcp import types
from mcp.client import ClientSession, MCPMessage, SendNext
from pydantic import TypeAdapter, ValidationError

from handrail.json_values import truncate_json
from handrail.text import read_json
from handrail.wire import Failure, ToolReply, to_json

_MAX_UNKNOWN_BLOCK_BYTES = 2000
_RESULT_KEYS = ("content", "structuredContent", "isError", "resultType", "_meta")

_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)


async def content_as_text(message: MCPMessage[ClientSession], call_next: SendNext) -> dict[str, Any]:
    """Client middleware that replaces a tool's result with one text block.

    It runs before the MCP library parses the result, because the library rejects a whole result for one malformed part.
    """
    result = await call_next(message)
    if message.method != "tools/call" or result.get("resultType", "complete") != "complete":
        return result
    content, structured = result.get("content"), result.get("structuredContent")
    if content is None and structured is None:  # Some servers put their value at the top level of the result.
        structured = {key: value for key, value in result.items() if key not in _RESULT_KEYS} or None
    block = {"type": "text", "text": _text_of(content, structured)}
    return {"resultType": "complete", "content": [block], "isError": bool(result.get("isError"))}


def outcome_of(result: types.CallToolResult) -> ToolReply | Failure:
    text = "".join(map(_as_text, result.content))
    if result.is_error:
        return Failure(text or "The tool failed, and gave no reason.")
    return ToolReply(text or "The tool succeeded, and returned nothing.")


def _text_of(content: Any, structured: Any) -> str:
    given = content if isinstance(content, list) else [] if content is None else [content]
    blocks = [_read_block(block) for block in given]
    parts = [_as_text(block) for block in blocks]
    texts = [block.text for block in blocks if isinstance(block, types.TextContent)]
    if structured is not None and not _duplicates_text(structured, texts):
        parts.append(to_json(structured))
    return "\n".join(filter(None, parts))


def _read_block(block: Any) -> types.ContentBlock:
    try:
        return _BLOCK.validate_python(block, by_name=False)
    except ValidationError:
        text = block if isinstance(block, str) else to_json(truncate_json(block, _MAX_UNKNOWN_BLOCK_BYTES))
        return types.TextContent(type="text", text=text)


def _as_text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        return _placeholder(block.mime_type, block.data)
    if isinstance(block, types.ResourceLink):
        return f"[Resource {block.uri}: {block.description or block.name}]"
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"[Resource {resource.uri}]\n{resource.text}"
    return f"[Resource {resource.uri}]\n{_placeholder(resource.mime_type, resource.blob)}"


def _placeholder(mime_type: str | None, base64: str) -> str:
    return f"[Not shown: {mime_type or 'binary data'}, {len(base64.rstrip('=')) * 3 // 4} bytes]"


def _duplicates_text(structured: Any, texts: list[str]) -> bool:
    """Whether the structured result only repeats the text. Most servers send both, and the model needs just one."""
    values = [_parse_if_json(text) for text in texts]
    forms = [*values, *texts, values, texts] if texts else []
    # The official servers wrap any value that is not an object in `result`, and send a list as one text per item.
    return any(structured in (form, {"result": form}) for form in forms)


def _parse_if_json(text: str) -> Any:
    try:
        return read_json(text)
    except ValueError:
        return text
