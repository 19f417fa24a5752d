"""`Person`, a signed-in member who opens pages and posts forms through Django's test client."""

import html
import re
import secrets

from django.conf import settings
from django.test import Client

from handrail_server.tenants.accounts import members

PASSWORD = "a long and unusual password"


def new_member(admin, role, password=PASSWORD):
    return members.add_member(admin, f"{role}-{secrets.token_hex(4)}@example.com", role, password)


class Person:
    """A new member with the given role. A path without a leading slash is relative to the tenant."""

    def __init__(self, admin, role):
        self.member = new_member(admin, role)
        self.email, self.home = self.member.user.email, f"/t/{admin.tenant.slug}/"
        self.client = Client()
        self.client.force_login(self.member.user, "django.contrib.auth.backends.ModelBackend")

    @property
    def session(self):
        return self.client.cookies[settings.SESSION_COOKIE_NAME].value

    def url(self, path):
        return path if path.startswith("/") else self.home + path

    def sees(self, path, status=200, **headers):
        """The page's HTML."""
        response = self.client.get(self.url(path), headers=headers)
        assert response.status_code == status
        return response.text

    def reads(self, path, status=200):
        """The page's text."""
        return page_text(self.sees(path, status))

    def submits(self, path, /, **form):
        """Posts a form that must be accepted, and returns where it redirects to."""
        response = self.client.post(self.url(path), form)
        assert response.status_code == 302, page_text(response.text)
        return response["Location"].removeprefix(self.home)

    def is_refused(self, path, status=422, /, **form):
        """Posts a form that must be refused, and returns the HTML of the response."""
        response = self.client.post(self.url(path), form)
        assert response.status_code == status
        return response.text


def page_text(page):
    """The text of a page's main part, with single spaces."""
    main = re.search(r"<main.*</main>", page, re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main[0] if main else page)).split())


def invalid_fields(page):
    """The names of the fields that are marked as invalid."""
    return re.findall(r'name="(\w+)"[^>]*aria-invalid="true"', page)
