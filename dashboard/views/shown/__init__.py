"""Rows, turned into the plain values that templates show."""
