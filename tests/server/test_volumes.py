"""Volumes over HTTP and in the viewer."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

import factories
from server.browser_actions import (
    HIT_SELECTOR,
    drag,
    expect_hits,
    get_button,
    get_url_region,
    wait_for_viewer,
)


def compute_mean_grey(volume_archive, slice_index):
    with volume_archive.open_slide("first.nii") as slide:
        return slide.read_thumbnail(slide.get_slice_bounds(slice_index), 300).mean()


def expect_slice(page, pane, volume_archive, slice_index):
    """Wait until the label and the central pixels of ``pane`` show ``slice_index``."""
    expect(page.locator(f"#{pane}-pane .slices output")).to_have_text(f"Slice {slice_index}")
    page.wait_for_function(
        """([selector, grey]) => {
            const canvas = document.querySelector(selector);
            const middle = [canvas.width / 2 - 20, canvas.height / 2 - 20, 40, 40];
            const reds = canvas.getContext("2d").getImageData(...middle).data.filter(
                (_, i) => i % 4 === 0);
            return Math.abs(reds.reduce((a, b) => a + b) / reds.length - grey) < 8;
        }""",
        arg=[
            f"#{pane}-pane canvas:not(.heat)",
            float(compute_mean_grey(volume_archive, slice_index)),
        ],
    )


def test_each_slice_has_separate_tiles_and_images(serve, volume_archive):
    client = serve(volume_archive)
    image = f"/api/images/{client.get_source_id('first.nii')}"
    assert client.get(image).json().items() >= {"slices": 6, "height": 1200}.items()
    with volume_archive.open_slide("first.nii") as slide:
        expected = slide.read_thumbnail(slide.get_slice_bounds(4), 300).astype(int)
    for path, expected_crop in {
        "tiles/9/1/0?slice=4": expected[:, 256:],
        "picture?slice=4&region=10,150,80,900": expected[150:, 10:90],
    }.items():
        assert (
            np.abs(
                factories.decode_image(client.get(f"{image}/{path}").content) - expected_crop
            ).mean()
            < 6
        )
    assert client.get(f"{image}/tiles/9/0/1").status_code == 404
    for path in ("tiles/9/0/0", "picture"):
        assert "slices are 0 to 5" in client.get(f"{image}/{path}?slice=6").json()["error"]


@pytest.mark.parametrize("region", [None, (20, 30, 100, 100)])
def test_slice_search_matches_python_api(serve, volume_archive, region):
    client = serve(volume_archive)
    parameters = {"image": client.get_source_id("first.nii")} | (
        {"region": "20,30,100,100"} if region else {}
    )
    for slice_index in (1, 4):
        result = client.get_json("search", slice=slice_index, **parameters)["hits"]
        expected = volume_archive.search("first.nii", region, slice=slice_index)
        assert [(h["id"], h["slice"], h["y"]) for h in result] == [
            (h.id, h.slice, h.y) for h in expected
        ]
        assert result[0]["slice"] == slice_index


def test_viewer_steps_through_slices_and_searches_one(open_viewer, serve, volume_archive):
    page = open_viewer(serve(volume_archive), "first.nii")
    view = wait_for_viewer(page)
    expect_slice(page, "query", volume_archive, 3)
    page.locator("#query-pane").get_by_label("Slice", exact=True).fill("0")
    expect_slice(page, "query", volume_archive, 0)
    for key in "[]]":
        page.keyboard.press(key)
    expect_slice(page, "query", volume_archive, 2)
    page.mouse.move(view["x"] + 200, view["y"] + 200)
    page.keyboard.down("Shift")
    page.mouse.wheel(0, -100)
    page.keyboard.up("Shift")
    expect_slice(page, "query", volume_archive, 1)
    expect(get_button(page, "Floater check")).to_be_hidden()

    page.keyboard.press("t")
    expected = volume_archive.search("first.nii", k=24, slice=1)
    expect_hits(page, expected)
    page.locator(HIT_SELECTOR).last.click()
    page.keyboard.press("h")
    for reload in (False, True):
        if reload:
            page.reload()
        expect_slice(page, "hit", volume_archive, expected[-1].slice)
        expect_slice(page, "query", volume_archive, 1)
    slider = page.locator("#query-pane .slices input")
    expect(slider).to_have_css("background-image", re.compile("linear-gradient"))


def test_box_is_displayed_only_on_its_slice(open_viewer, serve, volume_archive):
    page = open_viewer(serve(volume_archive), "first.nii")
    view = wait_for_viewer(page)
    page.keyboard.press("PageDown")
    get_button(page, "Draw a box").click()
    drag(page, *((view["x"] + offset, view["y"] + offset) for offset in (150, 350)))
    expect_hits(page, volume_archive.search("first.nii", get_url_region(page), 24, slice=4))
    expect(page.locator(".box.query")).to_be_visible()
    page.keyboard.press("PageUp")
    expect(page.locator(".box.query")).to_be_hidden()
    get_button(page, "Similar scans").click()
    expect_hits(page, volume_archive.search("first.nii", by="source", leave_out="source"))
