import cv2
import numpy as np
import pytest


@pytest.fixture(scope="session")
def scene():
    """A function that returns the pixels and labels of eosin with an oval nucleus every 64 px."""

    def draw_scene(width, height, axes=(14, 10), seed=0):
        random, labels = np.random.default_rng(seed), np.zeros((height, width), np.int32)
        centres = np.mgrid[32 : width - 24 : 64, 32 : height - 24 : 64].reshape(2, -1).T
        for label, centre in enumerate(centres + random.integers(-6, 7, centres.shape), 1):
            cv2.ellipse(labels, centre.tolist(), axes, random.uniform(0, 180), 0, 360, label, -1)
        colours = np.array([(235, 150, 190), (80, 50, 130)], np.uint8)[(labels > 0).view(np.uint8)]
        return colours + random.integers(0, 12, (height, width, 1), np.uint8), labels

    return draw_scene
