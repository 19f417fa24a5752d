"""Completions: requests from a program that keeps its own history and executes its own tools, in no one protocol."""
