"""Evals: trying a draft of an agent on past runs, one recorded step at a time.

An eval has no run and no conversation, and never gives the engine an input. It reads a recording, asks a model for its
next action, and compares. Nothing here can act on that reply, because the only task that it makes is a model call.
"""
