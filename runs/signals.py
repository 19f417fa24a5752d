"""What the packages above `runs` can listen for."""

from django.dispatch import Signal

deleting_runs = Signal()
"""Sent inside the transaction, so that copies of their text can go too. `ids` is a query for the runs' ids."""
