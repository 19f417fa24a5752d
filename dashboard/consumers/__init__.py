"""The Channels consumers of the pages' socket and of the client socket."""
