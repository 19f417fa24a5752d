"""Imports the history of Tantra, another agent framework, as Handrail conversations.

Tantra's *session* becomes a conversation, and its *journal* becomes events. A *turn* is one input and the work that
followed. A *sample* is one model call.

1. `stores` reads raw records from files, SQLite or PostgreSQL, and `journal` parses them.
2. `turns` groups a session's records into turns. `trees` groups turns into runs, and sessions into trees.
3. `importer` writes each tree in one transaction, using `session_writer`, `steps` and `recorder`.
"""
