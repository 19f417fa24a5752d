"""Agents' definitions and versions, their stored policies, and the catalogue of tools."""
