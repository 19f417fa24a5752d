"""The built-in tools `web_fetch` and `web_search`."""
