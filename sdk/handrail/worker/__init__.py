"""`Worker`, which serves tools, models and agents. Import the public names from `handrail` itself."""
