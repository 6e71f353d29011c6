import numpy as np

import factories
from slidekin import Archive


def test_each_scene_is_served_and_searched_as_its_own_image(serve, tmp_path):
    scans = factories.generate_tissue(768, 512, seed=1), factories.generate_tissue(512, 256, seed=2)
    archive = Archive.create(tmp_path / "archive", "colour_moments")
    archive.add(factories.write_scenes(tmp_path / "a.ome.tif", scans))
    client = serve(archive)
    image = client.get_source_id("a.ome.tif#1")
    pixels = factories.decode_image(client.get(f"/api/images/{image}/picture?size=512").content)
    assert np.abs(pixels.astype(int) - scans[1]).mean() < 6
    hit = client.get_json("search", image=image, region="256,0,256,256")["hits"][0]
    assert (hit["source_id"], hit["scene"], hit["x"]) == (image, 1, 256)
    (fragment,) = client.get_json("floaters", source=image)["fragments"]
    assert fragment["height"] <= 256
