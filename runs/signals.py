"""Django signals that `runs` sends to higher packages, which it may not import."""

from django.dispatch import Signal

deleting_runs = Signal()
"""Sent in the transaction that deletes runs, so receivers can delete copies of their text. `ids` is a subquery."""
