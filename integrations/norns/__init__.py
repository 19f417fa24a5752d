"""Compatibility with Norns' REST and socket protocols."""
