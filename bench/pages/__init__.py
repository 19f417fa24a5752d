"""The page benchmark: how much slower each page is on a large installation than on the demo. See `make bench-pages`."""
