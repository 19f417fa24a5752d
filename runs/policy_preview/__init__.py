"""What policy would decide, without running anything: for one call, for an agent's tools, or after an edit."""
