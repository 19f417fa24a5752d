"""The engine: a state machine for one conversation, with no database, clock, randomness or I/O of its own.

Two functions are its whole interface:

    decide(state, input, world) -> events, effects and the new state      in `decide`
    apply(state, event) -> state                                          in `core.apply`

An input is something that happened: a message, a model's reply, a tool's result, a person's approval, a timer. Events
record what the engine made of it, and are the only thing that changes the state. Effects are work for the writer, such
as starting a task. The writer commits the events, the effects and the new state in one transaction.

A run is `running` while a model call or a tool call is under way. In its other live states it waits: for a retry, a
timer, a person, its children or its parent. It ends as `completed`, `idle`, `failed` or `cancelled`.

Start with docs/engine.md. It shows every state and transition, the path of one input, and a map of this folder.
"""
