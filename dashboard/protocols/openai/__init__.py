"""OpenAI's API, at `/openai/v1`. docs/reference/openai.md describes it."""
