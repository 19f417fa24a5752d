"""The pages of agents: the list, the editor, the versions, and the chat beside them."""
