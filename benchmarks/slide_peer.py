"""Time one slide toolkit in its own environment, and print its tiles per second.

    python slide_peer.py lazyslide|tiatoolbox SLIDE TILE_PX TILES stock|tuned

Only feature extraction is timed, after a warm-up run. Imports, model loading and tissue detection
are excluded. Tiles are read at full resolution and resized to 224 px for DenseNet-121.
"""

import math
import sys
import tempfile
import time

import numpy as np
import timm
import torch


class Bfloat16Network(torch.nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network.to(memory_format=torch.channels_last)

    def forward(self, images):
        with torch.autocast("cpu", torch.bfloat16):
            return self.network(images.contiguous(memory_format=torch.channels_last)).float()


def prepare_lazyslide(slide, tile_px, network, worker_count):
    import lazyslide
    from lazyslide_models.base import TimmModel

    wsi = lazyslide.open_wsi(slide, store=None)
    lazyslide.pp.tile_tissues(wsi, tile_px, tissue_key=None, background_filter=False)
    tiles, transform = wsi.shapes["tiles"], TimmModel("densenet121.tv_in1k").get_transform()

    def extract_features(tile_count):
        wsi.shapes["tiles"] = tiles.iloc[:tile_count]
        options = {"transform": transform, "num_workers": worker_count, "pbar": False}
        return len(lazyslide.tl.feature_extraction(wsi, network, return_features=True, **options))

    return extract_features


def prepare_tiatoolbox(slide, tile_px, network, worker_count):
    import cv2
    import zarr
    from tiatoolbox.models.architecture.vanilla import CNNBackbone
    from tiatoolbox.models.engine.deep_feature_extractor import DeepFeatureExtractor
    from tiatoolbox.wsicore.wsireader import WSIReader

    model = CNNBackbone("densenet121")
    model.feat_extract, model.pool = network, torch.nn.Identity()
    model.preproc_func = lambda tile: (
        cv2.resize(tile, (224, 224), interpolation=cv2.INTER_AREA) / 255
    )
    engine = DeepFeatureExtractor(model, batch_size=32, num_workers=worker_count, verbose=False)
    column_count = WSIReader.open(slide).info.slide_dimensions[0] // tile_px

    def extract_features(tile_count):
        mask = np.zeros((column_count * 16, column_count * 16), np.uint8)
        size_px = 16 * math.isqrt(tile_count)
        mask[:size_px, :size_px] = 255
        with tempfile.TemporaryDirectory() as directory:
            cv2.imwrite(f"{directory}/mask.png", mask)
            saved = engine.run(
                [slide],
                masks=[f"{directory}/mask.png"],
                patch_mode=False,
                input_resolutions=[{"units": "baseline", "resolution": 1.0}],
                patch_input_shape=(tile_px, tile_px),
                stride_shape=(tile_px, tile_px),
                save_dir=f"{directory}/features",
                output_type="zarr",
            )
            return zarr.open(next(iter(saved.values())))["features"].shape[0]

    return extract_features


if __name__ == "__main__":
    toolkit, slide, tile_px, tile_count, mode = sys.argv[1:]
    network = timm.create_model("densenet121.tv_in1k", pretrained=True, num_classes=0).eval()
    prepare = {"lazyslide": prepare_lazyslide, "tiatoolbox": prepare_tiatoolbox}[toolkit]
    extract_features = prepare(
        slide,
        int(tile_px),
        Bfloat16Network(network) if mode == "tuned" else network,
        worker_count=0,
    )
    extract_features(16)
    started = time.perf_counter()
    encoded_count = extract_features(int(tile_count))
    print(encoded_count / (time.perf_counter() - started))
