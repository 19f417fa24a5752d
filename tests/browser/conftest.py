import pytest
from django.conf import settings

from tests.dashboard.pages.people import Person
from tests.support.browser import Browser, BrowserProcess, live


@pytest.fixture(scope="session")
def browser_process():
    with BrowserProcess() as started:
        yield started


@pytest.fixture
def browser(browser_process):
    with Browser(browser_process) as tabs:
        yield tabs


@pytest.fixture
def operator(admin):
    return Person(admin, "operator")


@pytest.fixture
def visit(node, operator, browser):
    """Opens a tenant's page in a new browser context, as an operator unless another person is given."""

    def opened(path, person=operator, **options):
        page = browser.page(node.url, {settings.SESSION_COOKIE_NAME: person.session}, **options)
        page.goto(person.url(path))
        return live(page) if options.get("java_script_enabled", True) else page

    return opened
