"""Sends notifications by HTTP and by e-mail. The node decides what to send, and when to retry."""
