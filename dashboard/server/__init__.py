"""The web server of one node: daphne, Django's handler, and the limits that protect them."""
