"""How long a tenant keeps its history, and deleting what is older."""
