import cv2
import pytest
from PIL import Image

import factories


@pytest.fixture(scope="session")
def label_table(tmp_path_factory):
    """A table of fine and coarse patches from eight slides, of which the last two are queries."""
    directory, lines = tmp_path_factory.mktemp("patches"), ["path,label,group,split"]
    for slide in range(8):
        image = factories.generate_tissue(1024, 256, slide)
        for column in range(4):
            square = image[:, 256 * column : 256 * (column + 1)]
            views = {"fine": square, "coarse": square[:48, :48]}
            for label, view in views.items():
                name = f"{slide}-{column}-{label}.png"
                pixels = cv2.resize(view, (64, 64), interpolation=cv2.INTER_AREA)
                Image.fromarray(pixels).save(directory / name)
                lines.append(f"{name},{label},s{slide},{'query' if slide > 5 else 'index'}")
    (directory / "labels.csv").write_text("\n".join(lines))
    return directory / "labels.csv"
