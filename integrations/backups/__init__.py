"""Backing up the database, restoring a backup, and moving from SQLite to PostgreSQL."""
