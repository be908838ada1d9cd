"""Headless Chromium, kept off the network."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

from playwright.sync_api import sync_playwright

from tests.helpers.servers import TIMEOUT_SECONDS

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_OFFLINE_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
_OFFLINE_FLAGS += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_OFFLINE_FLAGS)
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def open_page(browser, width=1200, height=900, **options):
    """Yield a page that records its console `errors` and its network `requests`."""
    with browser.new_context(viewport={"width": width, "height": height}, **options) as context:
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_SECONDS * 1000)
        page.errors, page.requests = [], []

        def record_request(request):
            if urlsplit(request.url).scheme not in ("file", "data", "blob"):
                page.requests.append(request.url)

        # MLflow's assistant would probe local ports for language models.
        context.route("**/mlflow/assistant/**", lambda route: route.abort())
        page.on("request", record_request)
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        page.on(
            "console", lambda message: message.type == "error" and page.errors.append(message.text)
        )
        yield page


def open_report(page, path, expand=False):
    page.goto(path.as_uri())
    if expand:
        page.evaluate("document.querySelectorAll('details').forEach(item => item.open = true)")
