"""The policy editor, the launch matrix and graph, the tool grid, and explaining a call."""
