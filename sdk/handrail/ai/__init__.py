"""Between Handrail's tasks and pydantic-ai, for the SDK's workers and the hosted one. Importing it takes a second."""
