"""Locators, actions and waits for the viewer's page."""

import re
from urllib.parse import parse_qs, urlsplit

from playwright.sync_api import expect

SEARCH_PARAMETERS = "find=tile&region=512,0,512,512"
HIT_SELECTOR, HIT_NAME_SELECTOR = ".hits .open", ".hits .text b"


def get_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def get_url_region(page):
    page.wait_for_url(re.compile("region="))
    return [int(index) for index in parse_qs(urlsplit(page.url).query)["region"][0].split(",")]


def wait_for_frames(page):
    """Wait 12 animation frames. A fixed delay would cover too few frames on a busy machine."""
    page.evaluate("async () => { for (let i = 12; i--;) await new Promise(requestAnimationFrame) }")


def wait_for_viewer(page):
    """Wait until the query viewer shows the slide and a scale bar; return its bounding box."""
    expect(page.locator("#query-pane .scale span")).to_have_text(re.compile("µm|mm|px"))
    wait_for_frames(page)
    return page.locator("#query-pane .viewer").bounding_box()


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=3)
    page.mouse.up()


def expect_hits(page, hits):
    """Wait until the page lists exactly ``hits``, in order."""
    assert hits
    page.wait_for_function(
        """ids => `${ids}` === `${[...document.querySelectorAll("[data-hit]")].map(
            card => card.dataset.hit)}`""",
        arg=[hit.id for hit in hits],
    )
