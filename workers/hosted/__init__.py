"""The hosted worker: a child process that each node starts, and that connects back over the worker socket.

All requests to addresses that tenants choose leave from this process. `main` routes each task to the `service` module
of one folder: `models/`, `mcp/`, `web_tools/` or `notifications/`. They all send HTTP through `outbound`, which applies
`address_guard`.

This package may import only the SDK, so it has no access to the database. Each task brings the secret that it needs.
"""
