"""File downloads: long ones, ones that fail halfway, and CSV that is safe to open."""

import csv
import io
from decimal import Decimal

import httpx2
import pytest
from django.conf import settings
from django.urls import clear_url_caches, path

from handrail_server.dashboard import urls
from handrail_server.dashboard.pages.base.csv_export import csv_download
from handrail_server.dashboard.pages.base.tenant_view import TenantView
from handrail_server.tenants.models import Tenant


@pytest.fixture
def download(node, boss, monkeypatch):
    """Fetches rows as a spreadsheet from the real server."""

    def fetching(rows):
        view = TenantView(lambda visit: csv_download("größe.csv", ["number", "text"], rows))
        monkeypatch.setattr(urls, "urlpatterns", [path("t/<slug:slug>/file", view), *urls.urlpatterns])
        clear_url_caches()
        cookies = {settings.SESSION_COOKIE_NAME: boss.session}
        return httpx2.get(node.url + boss.url("file"), cookies=cookies, trust_env=False, verify=False)

    yield fetching
    clear_url_caches()


def test_a_long_file_arrives_whole_though_it_reads_the_database_on_the_way(download, admin):
    response = download([n, Tenant.objects.get(id=admin.tenant.id).slug + "é" * 20_000] for n in range(20))
    assert response.headers["Content-Disposition"] == "attachment; filename*=utf-8''gr%C3%B6%C3%9Fe.csv"
    assert response.headers["Transfer-Encoding"] == "chunked"
    _, *rows = csv.reader(io.StringIO(response.content.decode("utf-8-sig")))
    assert rows == [[str(n), admin.tenant.slug + "é" * 20_000] for n in range(20)]


def test_a_file_that_fails_halfway_does_not_pass_for_a_whole_one(download):
    with pytest.raises(httpx2.TransportError):
        download([1 // n, "x" * 100_000] for n in (2, 1, 0))


def test_text_never_runs_as_a_formula_and_numbers_stay_numbers():
    cells = ["=1+1", " @SUM(A1)", "-2", "\t=1", "a;=1", 'say "a,b"', "a-b@c", -2, Decimal("1E-9"), None]
    text = "".join(csv_download("a.csv", ["+head"], [cells]).texts)
    assert list(csv.reader(io.StringIO(text.removeprefix("\ufeff")))) == [
        ["'+head"],
        ["'=1+1", "' @SUM(A1)", "'-2", "'\t'=1", "a;'=1", 'say "a,b"', "a-b@c", "-2", "0.000000001", ""],
    ]
