import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import factories
from slidekin import Archive

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")

TEST_ROOT = Path(__file__).parent

# `make test-fast` runs the tests that have none of these markers. A test gets a marker if it uses
# one of the marker's fixtures, even indirectly, or if its file matches one of the marker's paths.
MARKER_FIXTURES = {
    "browser": {"browser"},
    "network": {"atlas", "cases"},
    "slow": {"cli", "data", "shared_reader"},
}
MARKER_PATHS = {
    "network": ("golden/**", "store/test_format_*.py", "training/**"),
    "slow": (
        "**/*contract*.py",
        "hashing/test_options.py",
        "hashing/test_supervised.py",
        "readers/test_large_images.py",
    ),
}
# Tests in all other directories are slow: they load networks or start readers, servers or clusters.
FAST_DIRECTORIES = {
    "boltzmann",
    "exchange",
    "hashing",
    "indexes",
    "kernels",
    "readers",
    "store",
    "tiling",
}


def pytest_addoption(parser):
    parser.addoption("--fast", action="store_true", help="collect only the fast directories")


def pytest_ignore_collect(collection_path, config):
    """With ``--fast``, skip the slow directories, whose imports alone take many seconds."""
    if config.getoption("--fast") and collection_path.parent == TEST_ROOT:
        return collection_path.name not in FAST_DIRECTORIES
    return None


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Apply markers by fixture use and by path, before ``-m`` deselects tests."""
    for item in items:
        for marker, fixture_names in MARKER_FIXTURES.items():
            if fixture_names.intersection(item.fixturenames):
                item.add_marker(marker)
        relative_path = item.path.relative_to(TEST_ROOT)
        for marker, patterns in MARKER_PATHS.items():
            if any(relative_path.full_match(pattern) for pattern in patterns):
                item.add_marker(marker)
        if relative_path.parts[0] not in FAST_DIRECTORIES:
            item.add_marker("slow")


@pytest.fixture(scope="session")
def data():
    """The directory of real labelled images, beside the repository."""
    directory = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not directory.is_dir() and not os.environ.get("CI"):
        pytest.skip("../shared/data is absent")
    return directory


@pytest.fixture(scope="session")
def cli():
    """A function that runs slidekin with --json, checks the exit status and returns the JSON."""

    def run_command(*arguments, status=0, **options):
        command = [sys.executable, "-m", "slidekin", *map(str, arguments), "--json"]
        result = subprocess.run(command, capture_output=True, text=True, check=False, **options)
        assert result.returncode == status, result.stderr
        assert "Traceback" not in result.stderr, result.stderr
        return json.loads(result.stdout)

    return run_command


@pytest.fixture(scope="session")
def atlas(data, tmp_path_factory):
    """An archive of the real atlas slides. Tests share it, so none may modify it."""
    archive = Archive.create(tmp_path_factory.mktemp("atlas"))
    archive.add(data / "atlas-slides/slides", metadata=data / "atlas-slides/labels.csv")
    return archive


@pytest.fixture(scope="session")
def slides(tmp_path_factory):
    """Four slides of 3 by 2 tiles, with ``cases.csv``. Copy the directory to modify it."""
    directory = tmp_path_factory.mktemp("slides")
    for seed, name in enumerate("abcd"):
        factories.write_slide(
            directory / f"{name}.tif", factories.generate_tissue(1536, 1024, seed), mpp=0.5
        )
    (directory / "cases.csv").write_text(
        "file,organ,patient\na.tif,colon,p1\nb.tif,colon,p1\nc.tif,colon,p2\nd.tif,skin,p3\n"
    )
    return directory


@pytest.fixture(scope="session")
def cases(slides, tmp_path_factory):
    """An archive of ``slides``. Tests share it, so copy its directory to modify it."""
    archive = Archive.create(tmp_path_factory.mktemp("cases"))
    archive.add(slides, metadata=slides / "cases.csv")
    return archive
