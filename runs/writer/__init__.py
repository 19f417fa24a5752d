"""The writer: one thread on each node that stores every change to conversations and runs.

It uses group commit. It takes all the commands that are waiting, runs them through the engine, and stores the result in
one transaction. Senders get their answers only after the commit.

Read the modules in this order:
- `commands`: what the writer is asked to do.
- `writer`: the thread, and how it recovers when a transaction fails.
- `backlog`: the order in which waiting commands are taken.
- `batch`: one transaction, with its locks and its calls to the engine.
- `rows`: how the engine's decisions become rows.
"""
