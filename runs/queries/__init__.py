"""Reading runs: lookups, status, history, usage and statistics. Nothing here writes."""
