"""The REST API, under /api/v1.

`routes/` has the routes, by feature. A route only parses the request and builds the response: an action in a lower
package does the work. `conventions/` has the rules that hold for every route, and `urls.py` puts the two together.
"""
