"""Handrail beside its peers, on one PostgreSQL. docs/benchmarks.md gives the method and the figures."""
