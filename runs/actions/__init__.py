"""What people and programs do to runs. Each action checks the caller's role, writes, and records an audit entry."""
