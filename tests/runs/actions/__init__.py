"""What people and programs do to runs."""
