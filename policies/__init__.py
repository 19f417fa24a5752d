"""What an admin allows an agent to do: the schema, and pure verdicts with their reasons."""
