"""A tenant's encrypted credentials, and the models and the web search that use them."""
