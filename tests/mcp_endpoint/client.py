"""An MCP client that a test drives by hand. It checks each result against the `mcp` package's schemas."""

import httpx2

MODERN, LEGACY = "2026-07-28", "2025-06-18"
STATUS = "handrail_call_status"


class McpClient:
    def __init__(self, url, key, revision=MODERN):
        self.url, self.key, self.revision = f"{url}/mcp", key, revision
        self.http = httpx2.Client(headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=40, verify=False)

    def message(self, method, **params):
        """The body and the headers of a request."""
        headers = {"MCP-Protocol-Version": self.revision, "Accept": "application/json, text/event-stream"}
        if self.revision >= MODERN:
            headers |= {"Mcp-Method": method} | ({"Mcp-Name": str(params["name"])} if "name" in params else {})
            params["_meta"] = params.get("_meta", {}) | {
                "io.modelcontextprotocol/protocolVersion": self.revision,
                "io.modelcontextprotocol/clientCapabilities": {},
            }
        return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}, headers

    def post(self, method, headers=None, **params):
        body, usual = self.message(method, **params)
        return self.http.post(self.url, json=body, headers=usual | (headers or {}))

    def request(self, method, headers=None, **params):
        from mcp_types.methods import validate_server_result  # Importing it takes time, which collection shouldn't.

        reply = self.post(method, headers, **params).json()
        assert (reply["id"], reply.get("error")) == (7, None)
        validate_server_result(method, self.revision, reply["result"])
        return reply["result"]

    def tools(self):
        return {tool["name"]: tool for tool in self.request("tools/list")["tools"]}

    def call(self, name, /, user=None, **arguments):
        meta = {"handrail/user": user} if user else {}
        return Result(self.request("tools/call", name=name, arguments=arguments, _meta=meta))

    def fetch(self, pending, user=None):
        return self.call(STATUS, user, call_id=pending.call_id)


class Result:
    """The keys of `handrail/call` are its attributes."""

    def __init__(self, result):
        self.raw, self.is_error = result, result["isError"]
        self.text = "\n".join(block["text"] for block in result["content"] if block["type"] == "text")
        vars(self).update(result.get("_meta", {}).get("handrail/call", {}))


def error_of(response):
    """The status and the code of a JSON-RPC error."""
    assert response.json().keys() == {"jsonrpc", "id", "error"}
    return response.status_code, response.json()["error"]["code"]
