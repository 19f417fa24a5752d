"""Signed-in members, as Django's test client plays them."""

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
    """Paths without a leading slash are inside the tenant."""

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
        response = self.client.get(self.url(path), headers=headers)
        assert response.status_code == status
        return response.text

    def reads(self, path, status=200):
        return page_text(self.sees(path, status))

    def submits(self, path, /, **form):
        """Where an accepted form leads."""
        response = self.client.post(self.url(path), form)
        assert response.status_code == 302, page_text(response.text)
        return response["Location"].removeprefix(self.home)

    def is_refused(self, path, status=422, /, **form):
        response = self.client.post(self.url(path), form)
        assert response.status_code == status
        return response.text


def page_text(page):
    """The text of a page's main part, with single spaces."""
    main = re.search(r"<main.*</main>", page, re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", main[0] if main else page)).split())


def invalid_fields(page):
    """The names of the fields that are marked as wrong."""
    return re.findall(r'name="(\w+)"[^>]*aria-invalid="true"', page)
