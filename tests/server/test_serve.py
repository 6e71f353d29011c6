import os
import signal

import httpx

from slidekin.server import startup, viewer


def test_serve_prints_url_disables_pydantic_plugins_and_stops_on_sigint(
    serve_command, imported_archive, tmp_path
):
    (tmp_path / "monitor.py").write_text("raise SystemExit('a pydantic plugin was loaded')")
    (package := tmp_path / "monitor-1.dist-info").mkdir()
    (package / "entry_points.txt").write_text("[pydantic]\nmonitor = monitor:plugin\n")
    process, url = serve_command(imported_archive, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert url.startswith("http://127.0.0.1:")
    assert httpx.get(f"{url}api/archive", trust_env=False, timeout=60).json()["tiles"] == 8
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 0 and process.stdout.read() == ""


def test_port_in_use_error_names_the_port(cli, imported_archive):
    with startup.listen("127.0.0.1", 0) as listener:
        port = listener.getsockname()[1]
        assert (
            f"port {port}" in cli("serve", imported_archive.path, "--port", port, status=2)["error"]
        )


def test_page_gives_install_steps_if_openseadragon_is_missing(serve, imported_archive, monkeypatch):
    monkeypatch.setattr(viewer, "is_installed", lambda: False)
    client = serve(imported_archive)
    assert "install Node.js" in client.get("/").text
    assert client.get_json("archive")["sources"] == 2


def test_token_is_in_the_url_fragment():
    assert startup.format_url("::1", 80, "a b&c") == "http://[::1]:80/#token=a%20b%26c"
