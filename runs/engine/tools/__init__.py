"""The built-in tools, which run inside the engine instead of on a worker. `registry` lists them."""
