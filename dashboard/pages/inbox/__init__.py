"""The inbox, where people approve calls, answer questions and raise limits."""
