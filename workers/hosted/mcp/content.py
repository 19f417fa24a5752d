"""An MCP tool's result as the text that a model reads."""

from typing import Any

from mcp import types

from handrail.text import read_json
from handrail.wire import Failure, ToolReply, to_json


def outcome_of(result: types.CallToolResult) -> ToolReply | Failure:
    parts = [_as_text(block) for block in result.content]
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    if result.structured_content is not None and not _repeats(result.structured_content, texts):
        parts.append(to_json(result.structured_content))
    text = "\n".join(filter(None, parts))
    if result.is_error:
        return Failure(text or "The tool failed, and gave no reason.")
    return ToolReply(text or "The tool succeeded, and returned nothing.")


def _as_text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        return _left_out(block.mime_type, block.data)
    if isinstance(block, types.ResourceLink):
        return f"[Resource {block.uri}: {block.description or block.name}]"
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"[Resource {resource.uri}]\n{resource.text}"
    return f"[Resource {resource.uri}]\n{_left_out(resource.mime_type, resource.blob)}"


def _left_out(mime_type: str | None, base64: str) -> str:
    return f"[Not shown: {mime_type or 'binary data'}, {len(base64.rstrip('=')) * 3 // 4} bytes]"


def _repeats(structured: Any, texts: list[str]) -> bool:
    """Most servers send a value both ways, and a model should pay for it once."""
    values = [_parsed(text) for text in texts]
    forms = [*values, *texts, values, texts] if texts else []
    # The official servers wrap whatever is not an object, and give a list as one text for each item.
    return any(structured in (form, {"result": form}) for form in forms)


def _parsed(text: str) -> Any:
    try:
        return read_json(text)
    except ValueError:
        return text
