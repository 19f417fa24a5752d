"""A tenant's skills, and installing the starter set."""
