"""A tenant's home page: what needs a person, what is stuck, and what it has cost."""
