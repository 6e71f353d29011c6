"""Method selection and text search in the viewer."""

from playwright.sync_api import expect

from server.browser_actions import HIT_SELECTOR, SEARCH_PARAMETERS, expect_hits, get_button
from slidekin.archive.methods import list_methods

BOX = 512, 0, 512, 512


def test_method_menus_list_feature_sets_and_registered_methods(
    open_viewer, serve, writable_archive
):
    writable_archive.add_encoder("colour_moments")
    writable_archive.index("lsh", encoder="colour_moments")
    page = open_viewer(serve(writable_archive), "a.tif", SEARCH_PARAMETERS)
    page.get_by_text("Filters and methods").click()
    expect(page.locator("[name=encoder] option")).to_have_text(["texture", "colour_moments"])
    expect(page.locator("[name=rerank] option")).to_have_text(["no", *list_methods()["rerankers"]])
    expect(page.locator("[name=index] optgroup option")).to_have_count(
        len(list_methods()["indexes"])
    )
    stored = page.locator("[label='Stored in the archive'] [value=lsh]")
    expect(stored).to_have_count(0)

    options = {}
    for name, value in (("encoder", "colour_moments"), ("index", "lsh"), ("rerank", "rrf")):
        page.select_option(f"[name={name}]", value)
        options[name] = value
        expect_hits(page, writable_archive.search("a.tif", BOX, 24, **options))
    expect(stored).to_have_count(1)
    expect(page.locator("#methods")).to_contain_text(list_methods()["rerankers"]["rrf"])
    page.select_option("[name=index]", "ksh")
    expect(page.locator("#results .error")).to_contain_text("--target")


def test_text_search_works_with_and_without_an_image(open_viewer, client, cases):
    page = open_viewer(client)
    expect(page.locator("#sources b")).to_have_count(4)
    page.keyboard.press("w")
    page.keyboard.type("skin\n")
    expect_hits(page, cases.search(text="skin", by="source"))
    expect(get_button(page, "Relevant")).to_have_count(0)
    page.locator(HIT_SELECTOR).first.click()
    page.reload()
    expect(page.locator("#hit-pane h2")).to_have_text("d.tif")
    expect(page.locator("#text")).to_have_value("skin")

    page = open_viewer(client, "a.tif", f"{SEARCH_PARAMETERS}&text=skin")
    expect_hits(page, cases.search("a.tif", BOX, 24, text="skin"))
    page.fill("#text", "")
    expect_hits(page, cases.search("a.tif", BOX, 24))
