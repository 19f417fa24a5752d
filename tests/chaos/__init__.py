"""The fault campaign: breaks a real installation under load, and checks that every promise held. See `make chaos`.

`cluster` starts the installation. `users` send it messages, each of which carries one of the `scripts` for `provider`
to play. `ledger_worker` runs the tools. Meanwhile `faults` kills, freezes and disconnects the parts. At the end,
`checker` compares the database with what the users, the provider and the tools recorded for themselves.
"""
