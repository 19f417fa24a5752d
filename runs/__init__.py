"""Conversations and runs.

A conversation is one agent's history, and a run is the work that one message causes in it. A run can launch child runs,
each in a conversation of its own. A root conversation and all of its descendants are a tree.

Start with these folders:
- `engine/` decides what a run does next. It is pure, and does no I/O.
- `writer/` gives inputs to the engine, and commits its decisions.
- `tasks/` holds the model calls and tool calls that wait for workers, and the workers' leases.
- `actions/` and `queries/` are what the API, the pages and the commands call.
"""
