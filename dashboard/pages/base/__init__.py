"""How a request becomes a page: the visit, what views return, error pages and navigation."""
