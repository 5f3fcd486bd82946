"""An expert at the page."""

from playwright.sync_api import expect


class Expert:
    def __init__(self, page):
        self.page, self.desk = page, page.locator("#expert")
        self.title, self.toast = self.desk.locator("h2"), page.locator("#toast")

    def item(self):
        """The one on show, once the page takes an answer for it."""
        expect(self.page.locator("#expert:not([aria-busy]) h2")).to_be_visible()
        return self.title.text_content()

    def press(self, *keys):
        """Keys that lead to another item. Returns the one that was on show."""
        shown = self.item()
        for key in keys:
            self.page.keyboard.press(key)
        expect(self.title.get_by_text(shown, exact=True)).to_have_count(0)
        return shown
