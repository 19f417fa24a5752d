"""Storing and editing the policies of a tenant and its agents. The top-level `policies` evaluates them."""
