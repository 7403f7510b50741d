import pytest

from dashboard.accounts.access import sign_in_path
from tests.dashboard.browsing import browser_page
from tests.dashboard.crawling import crawl
from tests.dashboard.team import signed_in_as, use_everything

WIDTH = 390


@pytest.mark.slow
def test_no_page_is_wider_than_a_phone(server, admin, endpoint):
    runs = use_everything(admin, endpoint.url)
    pages = {}
    for address, _, response in crawl(signed_in_as(admin), [runs["finished"].get_absolute_url(), "/search?q=year"]):
        if "base.html" in (templates := frozenset(template.name for template in response.templates)):
            pages.setdefault(templates, address)
    assert len(pages) > 40

    with browser_page(server, sign_in_path(admin)) as page:
        page.set_viewport_size({"width": WIDTH, "height": 800})
        widths = {}
        for address in pages.values():
            page.goto(address)
            widths[address] = page.evaluate("document.documentElement.scrollWidth")
    assert {address: width for address, width in widths.items() if width > WIDTH} == {}
