"""Benchmarks of Handrail, alone and beside other engines. docs/benchmarks.md gives the method and the figures."""
