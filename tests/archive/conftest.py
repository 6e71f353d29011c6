import os
from contextlib import nullcontext

import pytest

from slidekin.archive.ingest import execution
from slidekin.archive.ingest.reader_pool import ReaderPool


@pytest.fixture(scope="module")
def shared_reader():
    """Use one reader process for all the adds of a module, since starting one takes a second."""
    with ReaderPool(1) as pool, pytest.MonkeyPatch.context() as patch:
        patch.setattr(execution, "ReaderPool", lambda *_: nullcontext(pool))
        yield


@pytest.fixture
def install_sitecustomize(tmp_path, monkeypatch):
    """A function that makes every later Python subprocess run some source code at start-up."""

    def install(source_code):
        (tmp_path / "sitecustomize.py").write_text(source_code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    return install
