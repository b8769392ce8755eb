"""What a user does on the page."""

import pytest

both_screens = pytest.mark.parametrize("screen", ["desktop", "phone"])


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    press(page, "Send")


def go_to(page, section):
    page.locator(".top").wait_for()
    if page.get_by_label("Menu").is_visible():
        press(page, "Menu")
    page.get_by_role("navigation", name="Sections").get_by_role("link", name=section).click()


def fits_the_screen(page):
    return page.evaluate(
        "[document.documentElement, ...document.querySelectorAll('.scroll, .top, .dock')]"
        ".every((it) => it.scrollWidth <= it.clientWidth)"
    )
