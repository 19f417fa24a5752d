import pytest
from django.conf import settings

from tests.dashboard.pages.people import Person
from tests.support.browser import Browser, live


@pytest.fixture
def browser():
    with Browser() as chromium:
        yield chromium


@pytest.fixture
def operator(admin):
    return Person(admin, "operator")


@pytest.fixture
def visit(node, operator, browser):
    """Opens a page of the tenant as its operator."""

    def opened(path, **options):
        page = browser.page(node.url, {settings.SESSION_COOKIE_NAME: operator.session}, **options)
        page.goto(operator.url(path))
        return live(page) if options.get("java_script_enabled", True) else page

    return opened
