"""The dashboard as a process of its own, and Chromium on it."""

import re
import subprocess
import sys
import time
from contextlib import contextmanager
from tempfile import TemporaryFile
from urllib.error import URLError
from urllib.request import ProxyHandler, build_opener

from playwright.sync_api import sync_playwright

from support.processes import COMMAND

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
            const sorted = (query) => { const all = new URLSearchParams(query); all.sort(); return all.toString(); };
            const mark = [...document.querySelectorAll("[data-shown]")].pop();
            const charts = [...document.querySelectorAll("[data-testid=stVegaLiteChart]")];
            return document.querySelector("[data-testid=stException]") || (
                mark && sorted(mark.dataset.shown) === sorted(location.search)
                && document.querySelector("[data-test-script-state=notRunning]")
                && !document.querySelector("[data-stale=true], [data-testid=stSkeleton]")
                && charts.every((chart) => chart.querySelector("svg, canvas")));
        }""",
        polling=25,
    )
    return page


def go(page, query):
    """As a link inside the page does."""
    page.evaluate("query => { history.pushState({}, '', query); dispatchEvent(new PopStateEvent('popstate')); }", query)
    return settled(page)
