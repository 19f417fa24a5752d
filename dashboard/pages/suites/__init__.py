"""The pages of suites: their list, one suite, and the checks of a run."""
