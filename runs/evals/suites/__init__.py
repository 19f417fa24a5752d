"""Suites: saved runs of one agent, each with checks that an eval judges on a draft's replies."""
