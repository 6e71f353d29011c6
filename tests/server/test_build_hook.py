import runpy
from pathlib import Path

import pytest


def test_build_hook_rejects_wrong_checksum(tmp_path):
    hook = runpy.run_path(Path(__file__).parents[2] / "hatch_build.py")
    (tmp_path / "other.tgz").write_bytes(b"another package")
    with pytest.raises(RuntimeError, match="checksum"):
        hook["extract_package"](tmp_path / "other.tgz", tmp_path / "vendor")
    assert not (tmp_path / "vendor").exists()
