"""Signing in and out, single sign-on, invitations, password resets, and a user's own account."""
