"""The engine's data types, `apply`, and how runs start and end."""
