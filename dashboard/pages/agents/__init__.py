"""The list of agents, and each agent's editor, YAML, versions and chat."""
