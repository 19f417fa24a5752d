"""Converts policies, rules and condition values to form fields, and back."""
