"""Triggers start runs without a person: schedules (cron) and inbound hooks (HTTP).

`schedules` and `hooks` have the admin's actions. `scheduler` and `hook_deliveries` start the runs.
"""
