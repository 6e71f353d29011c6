"""Access policy tests. Every server is bound to loopback, regardless of its policy."""

import pytest
from opentelemetry import trace

from slidekin import SlidekinError
from slidekin.server.security import Access

TOKEN = "a-token-for-these-tests"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000"}, 200),
        ({"Host": "[::1]:9000"}, 200),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "other.example"}, 400),
        ({"Host": "localhost.other.example"}, 400),
        ({"Host": "192.0.2.1"}, 400),
        ({"Host": "[::1"}, 400),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9001"}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_host_and_origin_are_checked(client, headers, status):
    response = client.get("/api/archive", headers=headers)
    assert response.status_code == status
    assert "default-src 'none'" in response.headers["content-security-policy"]


def test_cross_site_link_opens_the_page(client):
    assert client.get("/?image=0", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 200


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "::1"])
def test_loopback_needs_no_token(host):
    assert Access.from_host(host) == Access(None, exposed=False)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "lab.example"])
def test_non_loopback_host_gets_a_unique_token(host):
    first, second = Access.from_host(host, ""), Access.from_host(host)
    assert len(first.token) >= 32 and first.token != second.token


def test_loopback_behind_a_proxy_requires_a_token():
    assert Access.from_host("127.0.0.1", names=["slides.example"]).token


def test_short_token_is_rejected():
    with pytest.raises(SlidekinError, match="16 or more"):
        Access.from_host("0.0.0.0", "secret")


def test_every_operation_requires_the_token(serve, imported_archive):
    client = serve(imported_archive, Access.from_host("0.0.0.0", TOKEN, ["Slides.example"]))
    for path, operations in client.get("/openapi.json").json()["paths"].items():
        for method in operations:
            for headers in ({}, {"Authorization": f"Bearer {TOKEN}x"}):
                assert client.request(method, path, headers=headers).status_code == 401

    bearer = {"Authorization": f"Bearer {TOKEN}"}
    for host, status in (("slides.example", 200), ("192.0.2.1:80", 200), ("other.example", 400)):
        assert client.get("/api/archive", headers=bearer | {"Host": host}).status_code == status
    cookie = client.post("/api/session", headers=bearer).headers["set-cookie"]
    assert "HttpOnly" in cookie and TOKEN not in cookie
    assert client.get_json("archive")["sources"] == 2


def test_cdn_dependent_docs_pages_are_disabled(client):
    assert {client.get(path).status_code for path in ("/docs", "/redoc")} == {404}


def test_opentelemetry_is_not_used(serve, imported_archive, monkeypatch):
    calls = []

    class Provider(trace.TracerProvider):
        def get_tracer(self, *arguments, **options):
            calls.append(arguments)
            return trace.NoOpTracer()

    monkeypatch.setattr(trace, "get_tracer_provider", Provider)
    monkeypatch.setattr("fastapi.telemetry._runtime._export_endpoint", calls.append)
    monkeypatch.setenv("FASTAPI_OTEL_AUTO_CONFIGURE", "true")
    assert serve(imported_archive).get_json("archive")["sources"] == 2
    assert calls == []
