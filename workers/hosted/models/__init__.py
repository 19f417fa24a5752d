"""Model calls. Only `service` and `scripted` load at start; the rest import pydantic-ai, which takes seconds."""
