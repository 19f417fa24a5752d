"""The list of runs and the page of one run, and the forms that start, steer, cancel, retry and fork runs."""
