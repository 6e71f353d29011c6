import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from slidekin import Archive

CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@pytest.mark.parametrize("real_ids", [False, True])
def test_every_operation_conforms_to_the_schema(serve, slides, tmp_path, real_ids):
    """Random ids are all unknown, so a second pass substitutes valid ones."""
    # With tiles in microns and a network, a random pixel size would mean hundreds of slow tiles.
    archive = Archive.create(tmp_path / "quick", "colour_moments", tile_px=512)
    archive.add(slides / "a.tif")
    client = serve(archive)
    schema = schemathesis.openapi.from_url(str(client.base_url.join("openapi.json")))
    operations = [result.ok() for result in schema.get_all_operations()]
    image, statuses = client.get_source_id("a.tif"), set()
    for operation in operations:

        @settings(max_examples=8, suppress_health_check=list(HealthCheck))
        @given(st.one_of(*(operation.as_strategy(mode) for mode in schemathesis.GenerationMode)))
        def assert_conforms(case):
            for part in (case.path_parameters, case.query, case.body):
                if real_ids and isinstance(part, dict):
                    part.update({name: image for name in ("image", "source") if name in part})
            statuses.add(case.call_and_validate(checks=CHECKS, timeout=120).status_code)

        assert_conforms()
    assert len(operations) >= 15 and {200, 422} <= statuses
