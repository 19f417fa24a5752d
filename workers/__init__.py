"""Workers make the model calls and tool calls of runs. This package is the server's side of them.

- `gateway/` talks to workers over their socket.
- `hosted/` is the worker that the server starts itself, and `supervisor` keeps that process running.
- `node` starts and stops all the background work of one server process.
- `presence` reports which workers and tools are online.
"""
