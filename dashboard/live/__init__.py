"""The socket that keeps open pages current."""
