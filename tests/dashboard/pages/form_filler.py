"""Fills in a page's form and posts it, as a browser without JavaScript would."""

from html.parser import HTMLParser

from tests.dashboard.pages.people import invalid_fields, page_text


class FormFiller(HTMLParser):
    """Holds the current values of the POST forms in the page's main part."""

    def __init__(self, person, path, page=None):
        super().__init__()
        self.person, self.path, self.page = person, path, page or person.sees(path)
        self.values, self.buttons, self._select = {}, set(), None
        self.feed(self.page[self.page.index("<main") : self.page.index("</main>")].partition('method="post"')[2])
        self.text, self.marked = page_text(self.page), invalid_fields(self.page)

    def handle_starttag(self, tag, attributes):
        given = dict(attributes)
        name = given.get("name")
        if tag == "select":
            self._select = name
        elif tag == "option" and self._select and ("selected" in given or self._select not in self.values):
            self.values[self._select] = given["value"]
        elif tag == "button" and name:
            self.buttons.add(given["value"])
        elif given.get("type") == "checkbox":
            self.values[name] = "checked" in given
        elif tag == "input":
            self.values[name] = given.get("value", "")

    def handle_endtag(self, tag):
        self._select = None if tag == "select" else self._select

    def press(self, button, status=200, **typed):
        """Presses a button, and returns the form of the response."""
        assert button in self.buttons
        self.values["do"] = button
        return self.send(status, **typed)

    def send(self, status, **typed):
        assert typed.keys() <= self.values.keys()
        sent = {
            name: "on" if value is True else value
            for name, value in (self.values | typed).items()
            if value is not False
        }
        response = self.person.client.post(self.person.url(self.path), sent)
        assert response.status_code == status, page_text(response.text)
        return FormFiller(self.person, self.path, response.text)
