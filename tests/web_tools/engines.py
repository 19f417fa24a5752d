"""Mocks of SearXNG's and Brave's search routes. They reject whatever the real documentation doesn't allow."""

from tests.support.provider import Raw

KEY = "BSA-test-4xTw9LmN3pVr7Ks2Yd"
PAGES = [(f"Otters {number}", f"https://otters.example/{number}", "They hold hands &amp; nap.") for number in range(30)]


def searxng(query, headers):
    if query.get("format") != "json":
        return Raw("<html>Results</html>")
    known = {"q", "format", "categories", "engines", "language", "pageno", "time_range", "safesearch"}
    if not query.get("q") or query.keys() - known or query.get("time_range", "day") not in ("day", "month", "year"):
        return Raw({"error": "Invalid parameter"}, 400)
    results = [{"title": title, "url": url, "content": text, "publishedDate": None} for title, url, text in PAGES]
    results[0]["publishedDate"] = "2026-03-01T00:00:00"
    return Raw({"query": query["q"], "results": results, "answers": [], "unresponsive_engines": []})


def brave(query, headers):
    if (token := headers["X-Subscription-Token"]) != KEY:
        return _refusal("SUBSCRIPTION_TOKEN_INVALID", f"The token {token} is invalid.")
    count = int(query.get("count", 20))
    if (
        headers["Accept"] != "application/json"
        or query.keys() - {"q", "count", "offset", "freshness", "result_filter", "text_decorations"}
        or not (0 < len(query.get("q", "")) <= 400 and len(query["q"].split()) <= 50 and 1 <= count <= 20)
        or query.get("freshness", "pd") not in ("pd", "pw", "pm", "py")
    ):
        return _refusal("VALIDATION", "Unable to validate request parameter(s)")
    if "otter" not in query["q"]:
        return Raw({"type": "search", "query": {"original": query["q"]}})
    marked = "{}" if query.get("text_decorations") == "false" else "<strong>{}</strong>"
    results = [{"title": title, "url": url, "description": marked.format(text)} for title, url, text in PAGES[:count]]
    results[0]["page_age"] = "2026-03-01T00:00:00"
    return Raw({"type": "search", "web": {"type": "search", "results": results}})


def _refusal(code, detail):
    return Raw({"type": "ErrorResponse", "error": {"status": 422, "code": code, "detail": detail}}, 422)
