"""The views of policies, with a module for each tab."""
