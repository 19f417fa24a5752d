"""The list of runs, the page of one run, and starting, steering, retrying and forking runs."""
