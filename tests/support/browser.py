"""The dashboard as a process of its own, and Chromium on it."""

import re
import subprocess
import sys
import time
from contextlib import contextmanager
from tempfile import TemporaryFile
from urllib.error import URLError
from urllib.parse import parse_qs, urlencode, urlsplit
from urllib.request import ProxyHandler, build_opener

from playwright.sync_api import sync_playwright

from support.processes import COMMAND

_HEADING_HEIGHT = 35
# Chromium otherwise calls its makers' hosts when it starts.
QUIET = [
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def dashboard(folder, *flags):
    """Yields its address, and its process."""
    command = [*COMMAND, "dashboard", "--ledger", str(folder), "--port", "0", *flags]
    with TemporaryFile("a+") as log, subprocess.Popen(command, stderr=log) as process:

        def printed():
            log.seek(0)
            return log.read()

        try:
            while not ((found := re.search(r"(http://127\.0\.0\.1:\d+)/", printed())) and _answers(found[1])):
                assert process.poll() is None
                time.sleep(0.05)
            yield found[1], process
        finally:
            process.terminate()
            print(printed()[-5000:], file=sys.stderr)


def _answers(address):
    try:
        return build_opener(ProxyHandler({})).open(f"{address}/_stcore/health").status == 200
    except (URLError, ConnectionError):
        return False


@contextmanager
def chromium(path):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=str(path), args=QUIET)
        try:
            yield browser
        finally:
            browser.close()


def settled(page):
    """Waits until the view that the address names is whole, or has failed."""
    page.wait_for_function(
        """() => {
            const sorted = (address) => {
                const url = new URL(address, location.href);
                url.searchParams.sort();
                return `${url.pathname}?${url.searchParams}`;
            };
            const tables = [...document.querySelectorAll("[data-testid=stDataFrame]")];
            const mark = [...document.querySelectorAll("[data-shown]")].pop();
            const charts = [...document.querySelectorAll("[data-testid=stVegaLiteChart]")];
            return document.querySelector("[data-testid=stException]") || (
                mark && sorted(mark.dataset.shown) === sorted(location.href)
                && document.querySelector("[data-test-script-state=notRunning]")
                && !document.querySelector("[data-stale=true], [data-testid=stSkeleton]")
                && charts.every((chart) => chart.querySelector("svg.marks .role-frame, canvas.marks"))
                && tables.every((table) => table.querySelector("canvas") || !table.checkVisibility()));
        }""",
        polling=25,
    )
    return page


def go(page, query):
    """As a link inside the page does."""
    page.evaluate("query => { history.pushState({}, '', query); dispatchEvent(new PopStateEvent('popstate')); }", query)
    return settled(page)


def query_of(page):
    """The address's values, with the page that its path names."""
    address = urlsplit(page.url)
    values = {name: one[0] if len(one) == 1 else one for name, one in parse_qs(address.query).items()}
    return {"page": address.path.strip("/") or "overview"} | values


def assert_sound(page):
    """The page shows something, and no error."""
    errors = page.locator("[data-testid=stException], [data-testid=stAlert], .rdb-problem:has-text('Run ')")
    assert errors.all_inner_texts() == [], page.url
    assert page.locator("[data-testid=stMain] :is(canvas, .marks, .rdb-note, .rdb-message)").count(), page.url


def opened(page, address, path="", /, **query):
    page.goto(f"{address}/{path}?{urlencode(query, doseq=True)}")
    return settled(page)


def open_page(page, name):
    """By the sidebar's link."""
    page.get_by_test_id("stSidebar").get_by_role("link", name=name.capitalize()).click()
    page.get_by_role("heading", name=name.capitalize()).wait_for()
    return settled(page)


def choose(page, label, option):
    """Picks an option of a select box."""
    box = page.get_by_role("combobox", name=label, exact=True)
    box.evaluate("box => box.scrollIntoView({block: 'center'})")  # At an edge, getting the focus would scroll it.
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")  # A scroll shuts it.
    box.click()
    page.get_by_role("option", name=option, exact=True).click()


def changing(page, act):
    """Does something that changes the address, and waits for the new view."""
    before = page.url
    act()
    page.wait_for_url(lambda address: address != before)
    return settled(page)


class Table:
    """A table of the page, by the name that its place has in the address.

    It is drawn on a canvas, so it is read from the copy that it keeps for screen readers, and clicked by position.
    """

    def __init__(self, page, name="skip"):
        self.page = page
        self.element = page.locator(f"[class*='st-key-table-{name}-'] [data-testid=stDataFrame]")

    def rows(self):
        """As dicts of text, by heading."""
        self.element.scroll_into_view_if_needed()
        self.element.locator("tbody tr").first.wait_for(state="attached")
        # The copy follows the canvas by 200 ms. A timer of the page's own cannot overtake that one.
        self.page.evaluate("new Promise(done => requestIdleCallback(() => setTimeout(requestIdleCallback, 220, done)))")
        lines = self.element.evaluate(
            "table => [...table.querySelectorAll('tr')].map(row => [...row.children].map(cell => cell.textContent))"
        )
        headings = [heading.rstrip("↑↓ ") for heading in lines[0]]
        return [dict(zip(headings, line, strict=True)) for line in lines[1:]]

    def column(self, heading):
        return [row[heading] for row in self.rows()]

    def open(self, row=0):
        count = len(self.rows())
        height = (self.element.bounding_box()["height"] - _HEADING_HEIGHT) / count
        place = {"x": 20, "y": _HEADING_HEIGHT + height * (row + 0.5)}
        return self._click(place)

    def sort(self, heading):
        column = list(self.rows()[0]).index(heading)
        place = {"x": self._left_edges()[column] + 20, "y": _HEADING_HEIGHT / 2}
        return self._click(place)

    def _click(self, place):
        self.element.hover(position=place)
        self.page.wait_for_timeout(200)  # The grid can miss a click that comes in the same instant as the pointer.
        return changing(self.page, lambda: self.element.click(position=place, delay=30))

    def _left_edges(self):
        """Where the colour changes along the top of the headings."""
        return self.element.locator("canvas").first.evaluate(
            """canvas => {
                const pixels = canvas.getContext("2d").getImageData(0, 3, canvas.width, 1).data;
                const edges = [0];
                for (let x = 1; x < canvas.width; x++)
                    if (Math.abs(pixels[4 * x] - pixels[4 * x - 4]) > 8 && x - edges.at(-1) > 20) edges.push(x);
                return edges;
            }"""
        )
