"""Signing in and out, single sign-on, invitations, password resets, and one's own account."""
