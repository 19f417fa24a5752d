"""Features that connect Handrail to other systems, or that maintain its data. Each has a folder of its own."""
