import pytest
from playwright.sync_api import expect, sync_playwright

from tests.broker import until
from tests.support import need_program
from tests.web.site import rows_in

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
expect.set_options(timeout=20_000)


@pytest.fixture(scope="package", params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def browser(request, tmp_path_factory):
    """Debian's own builds. Playwright drives its Firefox by WebDriver BiDi, which the channel selects."""
    program = {"chromium": "chromium", "firefox": "firefox-esr"}[request.param]
    path = need_program(program, f"install {program} to test the page")
    options = {"args": [*QUIET, "--disable-sync"]} if program == "chromium" else {"channel": "moz-firefox"}
    with sync_playwright() as playwright:
        downloads = tmp_path_factory.mktemp("downloads")
        browser = playwright[request.param].launch(executable_path=path, downloads_path=downloads, **options)
        browser.downloads = downloads
        yield browser


@pytest.fixture
def visit(browser):
    """Opens a site's page. The test fails on an error in the console, a dialog or a request to elsewhere.

    `items_at` is where the page may fetch items from, and `token` is entered beforehand.
    """
    faults, contexts = [], []

    def open_page(site, fragment="", tolerated="\0", items_at="\0", token=None, **settings):
        contexts.append(browser.new_context(**settings))
        page, allowed = contexts[-1].new_page(), (site.url, f"blob:{site.url}", items_at)
        page.on("console", lambda line: tolerated in line.text or faults.append(line.text))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("request", lambda request: request.url.startswith(allowed) or faults.append(request.url))
        if token:
            page.add_init_script(
                f"if (window === top && location.host) sessionStorage.setItem('token', {token!r})"
            )
        page.goto(site.url + fragment)
        return page

    def download(page):
        """The rows of the labels' file. It is looked for on disk, since Playwright misses Firefox's event."""
        page.get_by_role("button", name="Download labels").click()

        def saved():
            page.wait_for_timeout(50)
            files = list(browser.downloads.iterdir())
            return (
                len(files) == 1 and files[0].suffix in ("", ".csv") and files[0].stat().st_size and files[0]
            )

        text = (file := until(saved)).read_text()
        file.unlink()
        return rows_in(text)

    open_page.download = download
    open_page.close = lambda: [context.close() for context in contexts]
    yield open_page
    open_page.close()
    assert not faults
