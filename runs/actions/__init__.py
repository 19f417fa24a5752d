"""What people and programs do to runs. An action checks the caller's role, makes the change, and audits it."""
