"""People's accounts: members, invitations, passwords, sign-in links, and what ends when someone leaves."""
