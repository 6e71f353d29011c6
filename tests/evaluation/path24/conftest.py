import pytest

import factories


@pytest.fixture(scope="session")
def boxes(tmp_path_factory):
    """A table of three slides at 5x, where a patch is 250 px. The top 250 px are background."""
    directory = tmp_path_factory.mktemp("path24")
    for seed, name in enumerate(["a", "b", "=1+1 <b>"]):
        pixels = factories.compose_on_glass(
            750, 750, {(0, 250): factories.generate_tissue(750, 500, seed + 1)}
        )
        factories.write_slide(directory / f"{name}.tif", pixels, mpp=2)
    (directory / "boxes.csv").write_text(
        "path,split,x,y,width,height\n"
        "a.tif,query,0,250,250,250\n"
        "a.tif,index,250,250,250,250\n"
        "b.tif,query,375,500,250,250\n"
        "=1+1 <b>.tif,query,0,500,250,250\n"
        "=1+1 <b>.tif,query,500,250,250,250\n"
    )
    return directory / "boxes.csv"
