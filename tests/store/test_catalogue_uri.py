import sqlite3
from contextlib import closing
from pathlib import PurePosixPath, PureWindowsPath

import pytest

from slidekin import Archive
from slidekin.store.catalogue import make_uri


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        (PureWindowsPath(r"\\server\share\my cases\c.db"), "file:////server/share/my%20cases/c.db"),
        (PureWindowsPath(r"C:\cases\c.db"), "file:///C:/cases/c.db"),
        (PurePosixPath("/a?b#c%/é.db"), "file:///a%3Fb%23c%25/%C3%A9.db"),
    ],
)
def test_uri_has_an_empty_authority(path, expected):
    assert make_uri(path, "rw") == f"{expected}?mode=rw"


def test_sqlite_opens_a_path_in_unc_form(tmp_path):
    # On POSIX, //tmp/a is /tmp/a, so its first two components can act as server and share.
    archive = Archive.create(tmp_path / "cases #1?", encoder=None)
    uri = make_uri(PureWindowsPath(f"/{archive.path}/catalogue.sqlite"), "ro")
    assert uri.startswith("file:////")
    with closing(sqlite3.connect(uri, uri=True)) as connection:
        assert connection.execute("SELECT count(*) FROM sources").fetchone() == (0,)
