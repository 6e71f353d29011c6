"""Commands open no network connection, and read-only commands need no write permission."""

import ctypes
import os
import shutil
import sys

import pytest

from slidekin.encoders.registry import load_encoder

AUDIT_HOOK = """
import os, sys

def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        with open(os.environ["CONNECTIONS"], "a") as log:
            print(sys.argv, event, arguments, file=log)
        raise OSError("no connection is allowed")

sys.addaudithook(refuse)
"""


def test_commands_open_no_connection_when_weights_are_cached(cli, slides, tmp_path):
    load_encoder("texture")
    (tmp_path / "sitecustomize.py").write_text(AUDIT_HOOK)
    log = tmp_path / "connections"
    # Libraries often disable telemetry in CI or when these variables are set.
    opt_out_variables = (
        "CI",
        "OPENVINO_TELEMETRY_OPTOUT",
        "HF_HUB_DISABLE_TELEMETRY",
        "HF_HUB_OFFLINE",
    )
    environment = {
        name: value for name, value in os.environ.items() if name not in opt_out_variables
    }
    environment |= {"PYTHONPATH": tmp_path, "CONNECTIONS": log, "SLIDEKIN_CACHE": tmp_path / "new"}
    (tmp_path / "items.csv").write_text(
        f"path,label,split\n{slides}/a.tif,x,query\n{slides}/b.tif,x,index\n"
    )
    for command in [
        ("add", "cases", slides, "--metadata", slides / "cases.csv"),
        ("search", "cases", slides / "a.tif", "--region", "0,0,600,600", "--report", "hits.html"),
        ("index", "cases", "origin"),
        ("floaters", "cases", slides / "a.tif"),
        ("evaluate", "items.csv", "--report", "scores.html"),
        ("export", "cases", "features"),
    ]:
        cli(*command, env=environment, cwd=tmp_path)
    assert not log.exists(), log.read_text()


def drop_permission_override():
    """Drop CAP_DAC_OVERRIDE, which lets root ignore file permissions."""
    capability_bounding_set_drop, override_permissions = 24, 1
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).prctl(capability_bounding_set_drop, override_permissions) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="capabilities are Linux's")
def test_read_only_archive_is_searchable_and_rejects_writes(cli, cases, tmp_path):
    archive = shutil.copytree(cases.path, tmp_path / "archive")
    for path in [archive, *archive.rglob("*")]:
        path.chmod(0o555 if path.is_dir() else 0o444)

    def run_unprivileged(*command, status=0):
        return cli(*command, status=status, preexec_fn=drop_permission_override)

    assert run_unprivileged("check", archive)["ok"]
    assert (
        run_unprivileged("search", archive, "a.tif", "--index", "origin")["hits"][0]["source"]
        == "a.tif"
    )
    assert run_unprivileged("search", archive, "--text", "skin")["hits"][0]["source"] == "d.tif"
    assert "cannot be written" in run_unprivileged("remove", archive, "a.tif", status=2)["error"]
