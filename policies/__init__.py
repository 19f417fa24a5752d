"""What an admin allows an agent to do: the schema of a policy, and pure functions that evaluate it."""
