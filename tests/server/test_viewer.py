"""End-to-end tests of the viewer on slides, in Chromium."""

import re
import signal
from base64 import b64encode
from threading import Event
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import Error as PlaywrightError
from playwright.sync_api import expect

from server.api_client import Client
from server.browser_actions import (
    HIT_NAME_SELECTOR,
    HIT_SELECTOR,
    SEARCH_PARAMETERS,
    drag,
    expect_hits,
    get_button,
    get_url_region,
    wait_for_frames,
    wait_for_viewer,
)
from slidekin import Archive
from slidekin.server.security import Access

TOKEN = "a-token-for-these-tests"


def test_source_list_is_filtered_by_words_and_metadata(open_viewer, client):
    page = open_viewer(client)
    names = page.locator("#sources b")
    expect(names).to_have_count(4)
    expect(page.locator("#sources img").first).to_have_js_property("naturalWidth", 512)
    page.fill("#words", "p1")
    expect(names).to_have_text(["a.tif", "b.tif"])
    page.fill("#words", "liver")
    expect(page.locator("#sources")).to_contain_text("Nothing matches")
    page.fill("#words", "")
    page.locator("#library").get_by_label("Filter value").fill("skin")
    page.keyboard.press("Enter")
    expect(names).to_have_text(["d.tif"])
    get_button(page, "Remove the filter organ is skin").click()
    expect(names).to_have_count(4)


def test_source_list_is_paged_and_has_an_empty_state(open_viewer, serve, tmp_path):
    archive = Archive.create(tmp_path / "long", encoder=None, metric="l2")
    page = open_viewer(serve(archive))
    expect(page.locator("#sources")).to_contain_text("Run slidekin add")
    for index in range(51):
        archive.add_features(f"case-{index:02}", np.ones(4))
    page.reload()
    get_button(page, "Next page").click()
    expect(page.locator("#sources b")).to_have_text(["case-50"])
    expect(page.locator("#page")).to_have_text("51–51 of 51")


def test_drawn_box_shows_hits_and_is_restored_from_a_link(open_viewer, client, cases):
    page = open_viewer(client)
    page.get_by_role("button", name="b.tif").click()
    view = wait_for_viewer(page)
    zoom = view["width"] / 1536
    left, top = view["x"], view["y"] + (view["height"] - 1024 * zoom) / 2
    microns = int(page.inner_text("#query-pane .scale").split()[0])
    bar = page.locator("#query-pane .scale i").bounding_box()
    assert bar["width"] == pytest.approx(microns / 0.5 * zoom, abs=1)

    get_button(page, "Draw a box").click()
    drag(page, (left + 1000 * zoom, top + 1000 * zoom), (left + 520 * zoom, top + 520 * zoom))
    region = get_url_region(page)
    assert region == pytest.approx([520, 520, 480, 480], abs=5)
    expected = cases.search("b.tif", region, 24)
    expect_hits(page, expected)
    expect(page.locator(".vote li").first).to_contain_text("colon")

    page.locator(HIT_SELECTOR).nth(9).click()
    get_button(page, "Copy link").click()
    link = page.evaluate("navigator.clipboard.readText()")
    for viewer_page in (page, open_viewer(client, url_suffix=f"?{urlsplit(link).query}")):
        expect(viewer_page.locator("#hit-pane h2")).to_have_text(expected[9].source)
        expect(viewer_page.locator(".box.hit")).to_be_in_viewport()
        expect(viewer_page.locator(".box.query")).to_be_in_viewport()
    page.go_back()
    expect(page.locator("#hit-pane")).to_be_hidden()


def test_viewer_pans_zooms_and_collapses_the_source_list(open_viewer, client):
    page = open_viewer(client, "a.tif", SEARCH_PARAMETERS)
    view, box = wait_for_viewer(page), page.locator(".box.query")
    get_button(page, "Magnify 10 times").click()
    expect(page.locator("#query-pane .power")).to_have_text("10×")
    wait_for_frames(page)
    before = box.bounding_box()
    assert before["width"] == pytest.approx(256, abs=1)

    x, y = view["x"] + 300, view["y"] + 300
    drag(page, (x, y), (x - 40, y))
    wait_for_frames(page)
    assert box.bounding_box()["x"] < before["x"] - 20
    page.mouse.wheel(0, -100)
    expect(page.locator("#query-pane .power")).to_have_text(re.compile("1[34]×"))
    page.keyboard.press("l")
    expect(page.locator("#library")).to_be_hidden()
    assert wait_for_viewer(page)["width"] > view["width"] + 200
    page.keyboard.press("/")
    expect(page.locator("#words")).to_be_focused()


def test_filters_and_methods_change_the_hits(open_viewer, client, cases):
    page = open_viewer(client, "a.tif", SEARCH_PARAMETERS)
    page.get_by_label("Other slides only").check()
    expect(page.locator(HIT_SELECTOR)).to_have_count(18)
    page.get_by_text("Filters and methods").click()
    page.get_by_label("Most from one slide").fill("2")
    page.keyboard.press("Enter")
    expect(page.locator(HIT_SELECTOR)).to_have_count(6)
    page.select_option("[name=index]", "barcode")
    hits = cases.search(
        "a.tif", (512, 0, 512, 512), per_source=2, leave_out="source", index="barcode"
    )
    distance_label = page.locator(".hits .distance").first
    expect(distance_label).to_have_text(page.evaluate("n => n.toPrecision(3)", hits[0].distance))

    page.locator("#findings").get_by_label("Filter value").fill("skin")
    page.keyboard.press("Enter")
    expect(page.locator(HIT_NAME_SELECTOR)).to_have_text(["d.tif"] * 2)
    with page.expect_download() as download:
        page.get_by_text("hits as CSV").click()
    assert download.value.path().read_text("utf-8-sig").count("d.tif") == 2
    page.locator("#findings").get_by_label("Filter test").select_option("!=")
    page.locator("#findings").get_by_label("Filter value").fill("skin")
    page.keyboard.press("Enter")
    expect(page.locator("#results")).to_contain_text("No hits. Remove a filter")


def test_heat_map_is_brightest_on_the_query(open_viewer, client):
    page = open_viewer(client, "a.tif", SEARCH_PARAMETERS)
    get_button(page, "Heat map").click()
    expect(page.locator("#query-pane .legend")).to_contain_text("alike")
    wait_for_viewer(page)
    greens = page.locator("#query-pane .heat").evaluate(
        """canvas => [1 / 6, 1 / 2, 5 / 6].map(share => canvas.getContext("2d")
            .getImageData(canvas.width * share, canvas.height / 2 - 30, 1, 1).data[1])"""
    )
    assert greens[1] > max(greens[0], greens[2]) and min(greens) > 0
    page.get_by_label("Opacity of the heat map").fill("0.2")
    expect(page.locator("#query-pane .heat")).to_have_css("opacity", "0.2")
    page.keyboard.press("h")
    expect(page.locator("#query-pane .heat")).to_be_hidden()


def test_similar_slides_excludes_the_query_slide(open_viewer, client, cases):
    page = open_viewer(client, "a.tif")
    get_button(page, "Similar slides").click()
    expected = cases.search("a.tif", by="source", leave_out="source")
    expect(page.locator(HIT_NAME_SELECTOR)).to_have_text([hit.source for hit in expected])


def test_floater_is_displayed_beside_its_origin(open_viewer, serve, contaminated_archive):
    page = open_viewer(serve(contaminated_archive), "e.tif")
    get_button(page, "Floater check").click()
    expect(page.locator(".verdict")).to_contain_text("1 of 2 fragments")
    page.get_by_role("button", name="from d.tif").click()
    expect(page.locator("#hit-pane h2")).to_have_text("d.tif")
    expect(page.locator(".box.suspect")).to_be_in_viewport()


def test_image_is_uploaded_by_picker_drop_or_paste(open_viewer, client, tile_png):
    page = open_viewer(client)
    expect(page.locator("#sources b")).to_have_count(4)
    page.evaluate(
        """() => {
            const dataTransfer = new DataTransfer();
            dataTransfer.items.add(new File(["words"], "notes.png"));
            document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
        }"""
    )
    expect(page.locator("#toast")).to_contain_text("not in a known image format")
    with page.expect_file_chooser() as chooser:
        get_button(page, "Use an image").click()
    chooser.value.set_files(tile_png)
    expect(page.locator(HIT_NAME_SELECTOR).first).to_have_text("c.tif")
    expect(page.locator("#query-pane h2")).to_have_text("Uploaded image")

    page.get_by_role("button", name="Close").first.click()
    expect(page.locator(HIT_SELECTOR)).to_have_count(0)
    page.evaluate(
        """bytes => {
            const content = Uint8Array.from(atob(bytes), letter => letter.charCodeAt());
            const clipboardData = new DataTransfer();
            clipboardData.items.add(new File([content], "pasted.png"));
            dispatchEvent(new ClipboardEvent("paste", {clipboardData}));
        }""",
        b64encode(tile_png.read_bytes()).decode(),
    )
    expect(page.locator(HIT_NAME_SELECTOR).first).to_have_text("c.tif")


def test_search_and_marking_work_by_keyboard(open_viewer, serve, writable_archive):
    page = open_viewer(serve(writable_archive))
    press = page.keyboard.press
    expect(page.locator("#sources b")).to_have_count(4)
    press("/")
    page.keyboard.type("p2")
    expect(page.locator("#sources b")).to_have_text(["c.tif"])
    press("Enter")
    press("Enter")
    wait_for_viewer(page)
    press("b")
    for key in ("Equal", "ArrowRight"):
        press(key)
    press("Enter")
    x, _, width, _ = get_url_region(page)
    assert x + width / 2 > 1536 / 2 + 5

    expect(page.locator(HIT_SELECTOR)).to_have_count(24)
    for key in "jjk2":
        press(key)
    expect(page.locator("#hit-pane .role")).to_have_text("Hit 1")
    expect(page.locator("#judge")).to_be_focused()
    page.keyboard.type("Max")
    press("Escape")
    tile = int(page.locator(HIT_SELECTOR).first.get_attribute("data-hit"))
    press("0")
    expect(page.locator(".feedback")).to_contain_text("Re-ranked with 1 mark by Max")
    assert [(mark.id, mark.grade, mark.judge) for mark in writable_archive.marks()] == [
        (tile, 0, "Max")
    ]
    expect(page.locator(HIT_SELECTOR).first).not_to_have_attribute("data-hit", str(tile))
    press("Escape")
    expect(page.locator("#hit-pane")).to_be_hidden()
    press("?")
    expect(page.locator("#keys")).to_be_visible()


def test_marks_rerank_immediately_persist_and_can_be_cleared(open_viewer, serve, writable_archive):
    client = serve(writable_archive)
    page = open_viewer(client, "a.tif", SEARCH_PARAMETERS)
    expect(page.locator(HIT_SELECTOR)).to_have_count(24)
    page.fill("#judge", "Zoë")
    page.keyboard.press("Tab")
    last = page.locator(HIT_SELECTOR).last.get_attribute("data-hit")
    get_button(page, "Relevant").last.click()
    expect(page.locator(HIT_SELECTOR).last).not_to_have_attribute("data-hit", last)

    page = open_viewer(client, "a.tif", SEARCH_PARAMETERS)
    expect(get_button(page, "Relevant").last).to_have_attribute("aria-pressed", "true")
    with page.expect_download() as download:
        page.get_by_text("my marks as qrels").click()
    assert download.value.path().read_text().endswith(f"{last} 2\n")
    get_button(page, "Clear").click()
    expect(page.locator(".feedback")).to_have_count(0)
    assert writable_archive.marks() == []


def test_feature_only_sources_are_searchable_and_markup_is_escaped(
    open_viewer, serve, imported_archive
):
    page = open_viewer(serve(imported_archive), "<b>placed</b>")
    expect(page.locator("#query-pane .notice")).to_contain_text("features can still be searched")
    wait_for_viewer(page)
    page.locator("#query-pane .openseadragon-canvas").press("Enter")
    expect(page.locator(HIT_SELECTOR)).to_have_count(8)
    for selector in ("#sources", "#query-pane .facts", ".hits", ".vote"):
        expect(page.locator(selector)).to_contain_text("<img src=x onerror=alert(1)>")
    expect(page.locator("#query-pane h2")).to_have_text("<b>placed</b>")
    page.locator(HIT_SELECTOR, has_text="unplaced").first.click()
    expect(page.locator("#hit-pane .notice")).to_contain_text("Only its features")


def test_link_to_removed_slide_shows_an_error(open_viewer, serve, writable_archive):
    page = open_viewer(serve(writable_archive), "a.tif", SEARCH_PARAMETERS)
    expect(page.locator(HIT_SELECTOR)).to_have_count(24)
    writable_archive.remove("a.tif")
    page.reload()
    for selector in ("#query-pane .notice", "#results"):
        expect(page.locator(selector)).to_contain_text("has been removed")


def test_pending_request_and_lost_connection_show_messages(
    open_viewer, serve_command, imported_archive
):
    process, url = serve_command(imported_archive)
    with Client(url) as client:
        page = open_viewer(client, "unplaced")
    expect(page.locator("#results")).to_contain_text("Draw a box")
    # Suspend the server process, since a request can bypass a route just set in the browser.
    process.send_signal(signal.SIGSTOP)
    page.keyboard.press("s")
    expect(page.locator("#results")).to_contain_text("Searching the archive")
    process.kill()
    expect(page.locator("#results")).to_contain_text("slidekin serve is still running")


def test_controls_are_disabled_until_the_page_has_loaded(
    open_viewer, serve, imported_archive, monkeypatch
):
    client, may_respond, snapshot = serve(imported_archive), Event(), Archive._get_snapshot
    monkeypatch.setattr(
        Archive, "_get_snapshot", lambda self: may_respond.wait() and snapshot(self)
    )
    try:
        page = open_viewer(client)
        with pytest.raises(PlaywrightError, match="Timeout"):
            page.locator("#fold").click(timeout=1000)
    finally:
        may_respond.set()
    page.locator("#fold").click()
    expect(page.locator("#library")).to_be_hidden()


def test_token_is_prompted_for_and_removed_from_the_url(open_viewer, serve, cases):
    page = open_viewer(serve(cases, Access(TOKEN)), url_suffix="#token=not-the-token")
    expect(page.locator("#login-error")).to_contain_text("not this server's token")
    assert "token" not in page.url
    page.fill("#token", TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("#sources img").first).to_have_js_property("naturalWidth", 512)
