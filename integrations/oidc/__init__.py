"""Single sign-on (SSO) through OpenID Connect.

`code_flow` talks to the provider and finds out who is signing in. `accounts` decides whether they may.
"""
