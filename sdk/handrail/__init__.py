"""The library with which workers and clients talk to a Handrail server."""
