"""The pages of evals: trying a draft from the agent's editor, and reading what came of it."""
