"""The vault's models and credentials."""
