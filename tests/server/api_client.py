"""A client of the HTTP API for tests."""

import httpx


class Client(httpx.Client):
    def __init__(self, address):
        super().__init__(base_url=address, timeout=120, trust_env=False)

    def get_json(self, path, **parameters):
        response = self.get(f"/api/{path}", params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    def get_source_id(self, name):
        sources = self.get_json("sources", words=name)["sources"]
        return next(source["id"] for source in sources if source["name"] == name)
