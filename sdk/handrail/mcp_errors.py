"""Tells from an MCP server's JSON-RPC error whether the tool may have run."""

_METHOD_NOT_FOUND = -32601
_INVALID_PARAMS = -32602
_HEADER_MISMATCH = -32020
_MISSING_CLIENT_CAPABILITY = -32021
_UNSUPPORTED_PROTOCOL_VERSION = -32022
_URL_ELICITATION_REQUIRED = -32042


def is_refusal(code: int, message: str) -> bool:
    """Whether the server rejected the call before the tool started."""
    if code == _INVALID_PARAMS:
        # Some servers also use this code after the tool has run, for a result that fails its output schema.
        return "structured content" not in message.lower()
    return code in (
        _METHOD_NOT_FOUND,
        _HEADER_MISMATCH,
        _MISSING_CLIENT_CAPABILITY,
        _UNSUPPORTED_PROTOCOL_VERSION,
        _URL_ELICITATION_REQUIRED,
    )
