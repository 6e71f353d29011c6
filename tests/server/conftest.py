import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from threading import Thread

import nibabel
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import factories
from server.api_client import Client
from slidekin import Archive
from slidekin.server import startup
from slidekin.server.app import create_app


@contextmanager
def _run_server(archive, access=None):
    listener = startup.listen("127.0.0.1", 0)
    server = startup.make_server(create_app(Archive.open(archive.path), access))
    address = startup.format_url("127.0.0.1", listener.getsockname()[1], None)
    thread = Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        with Client(address) as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()


@pytest.fixture
def serve():
    """Starts a real server for an archive, on loopback, and returns its client."""
    with ExitStack() as stack:
        yield lambda archive, access=None: stack.enter_context(_run_server(archive, access))


@pytest.fixture
def serve_command():
    """Runs ``slidekin serve``, on loopback, and returns its process and the URL it prints."""
    with ExitStack() as stack:

        def start(archive, **options):
            arguments = "-m", "slidekin", "serve", archive.path, "--port", "0", "--json"
            process = subprocess.Popen(
                [sys.executable, *arguments], stdout=subprocess.PIPE, text=True, **options
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process, json.loads(process.stdout.readline())["url"]

        yield start


@pytest.fixture(scope="session")
def client(cases):
    with _run_server(cases) as client:
        yield client


@pytest.fixture(scope="module")
def browser():
    if not shutil.which("chromium") and not os.environ.get("CI"):
        pytest.skip("chromium is not on PATH")
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def open_viewer(browser):
    """Opens the viewer. A script error, a CSP violation or an external request fails the test."""
    context = browser.new_context(
        viewport={"width": 1300, "height": 720},
        reduced_motion="reduce",
        permissions=["clipboard-read", "clipboard-write"],
    )
    errors = []

    def open_viewer(client, source=None, url_suffix=""):
        page, base = context.new_page(), str(client.base_url)
        page.on("pageerror", errors.append)
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line.text))
        page.on(
            "request", lambda request: request.url.startswith(base) or errors.append(request.url)
        )
        page.goto(
            f"{base}?image={client.get_source_id(source)}&{url_suffix}"
            if source
            else base + url_suffix
        )
        return page

    yield open_viewer
    context.close()
    assert not errors


@pytest.fixture
def writable_archive(cases, tmp_path):
    """A copy of ``cases`` that a test may modify."""
    return Archive.open(shutil.copytree(cases.path, tmp_path / "copy"))


@pytest.fixture
def movable_archive(slides, tmp_path):
    """An archive of two slides whose files a test may change, in ``tmp_path / "my scans"``."""
    directory = tmp_path / "my scans"
    directory.mkdir()
    for name in ("a.tif", "b.tif"):
        shutil.copy(slides / name, directory)
    archive = Archive.create(tmp_path / "my archive")
    archive.add(directory)
    return archive


@pytest.fixture
def imported_archive(tmp_path):
    """Features with no pixels: a source with boxes, one with none, and markup for metadata."""
    archive = Archive.create(tmp_path / "imported", encoder=None, metric="l2")
    boxes = [(x, y, 100, 100) for y in (0, 100) for x in (0, 100, 200)]
    note = {"<i>note</i>": "<img src=x onerror=alert(1)>", "sum": "=1+1"}
    archive.add_features("<b>placed</b>", np.eye(6), boxes=boxes, metadata=note)
    archive.add_features("unplaced", np.eye(6)[:2] * 1.5)
    return archive


@pytest.fixture(scope="session")
def contaminated_archive(cases, tmp_path_factory):
    """``cases``, and ``e.tif``, which has a fragment of ``d.tif`` beside its own tissue."""
    directory = tmp_path_factory.mktemp("contaminated")
    fragments = {
        (100, 100): factories.generate_tissue(1536, 1024, 7),
        (1900, 300): factories.generate_tissue(1536, 1024, 3)[200:840, 400:1040],
    }
    factories.write_slide(
        directory / "e.tif", factories.compose_on_glass(2700, 1250, fragments), mpp=0.5
    )
    archive = Archive.open(shutil.copytree(cases.path, directory / "archive"))
    archive.add(directory / "e.tif")
    return archive


@pytest.fixture(scope="session")
def volume_archive(tmp_path_factory):
    """Two NIfTI volumes of 6 slices, 300 by 200 px. Each slice is brighter than the last."""
    directory = tmp_path_factory.mktemp("volumes")
    for seed, name in enumerate(("first.nii", "second.nii")):
        noise = np.random.default_rng(seed).integers(0, 40, (300, 200, 6))
        voxels = (noise + 40 * np.arange(6)).astype(np.uint8)
        nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), directory / name)
    archive = Archive.create(directory / "archive", "colour_moments")
    archive.add(directory.glob("*.nii"))
    return archive


@pytest.fixture(scope="session")
def tile_png(tmp_path_factory):
    """A PNG of the tile at (512, 0) of ``c.tif``."""
    path = tmp_path_factory.mktemp("upload") / "snapshot.png"
    Image.fromarray(factories.generate_tissue(1536, 1024, 2)[:512, 512:1024]).save(path)
    return path
