import re
from pathlib import Path

MANUAL = (Path(__file__).parents[2] / "docs/http.md").read_text()


def test_documented_example_runs(serve, writable_archive, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    (code,) = re.findall(r"```python\n(.*?)```", MANUAL, re.S)
    namespace = {}
    exec(code.replace("http://127.0.0.1:8750/", str(serve(writable_archive).base_url)), namespace)
    namespace["api"].close()
    assert namespace["best"]["id"] in [hit["id"] for hit in namespace["better"]["hits"][:2]]
    assert len(namespace["alike"]["hits"]) == 10


def test_every_operation_is_documented(client):
    paths = client.get("/openapi.json").json()["paths"]
    operations = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    assert set(re.findall(r"`([A-Z]+ /api/.*?)`", MANUAL)) == operations
