"""The dashboard's pages, with a folder for each feature. Views parse and present, and actions do the work."""
