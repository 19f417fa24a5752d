"""What policy would decide, without running anything: for one call, for an agent's tools, and for past calls after an edit."""
