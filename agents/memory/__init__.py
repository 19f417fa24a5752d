"""Long-term memory: notes that an agent keeps from one conversation to the next."""
