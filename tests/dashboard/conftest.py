import pytest
from playwright.sync_api import expect

from support.browser import chromium

expect.set_options(timeout=30_000)


@pytest.fixture
def visitor(chromium_path):
    """Makes the page of one more person, with cookies of their own. A script's error in any fails the test."""
    faults = []
    with chromium(chromium_path) as browser:

        def new_page(**options):
            page = browser.new_page(**{"viewport": {"width": 1280, "height": 1000}} | options)
            page.on("pageerror", lambda error: faults.append(str(error)))
            return page

        yield new_page
    assert faults == []


@pytest.fixture
def page(visitor):
    return visitor()
