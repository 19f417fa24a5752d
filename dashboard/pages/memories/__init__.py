"""An agent's memories: searching, adding and deleting them."""
