"""A database backend, which Django finds by the name `base`."""
