"""Live updates: the channel layers and their groups, and what sockets and event streams read."""
