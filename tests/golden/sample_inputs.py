"""Small generated input files of every kind. This module imports nothing from slidekin."""

import cv2
import nibabel
import numpy as np
from PIL import Image


def generate_texture(shape, seed, sigma_px=2):
    """Return smoothed noise of ``shape`` (height, width, channels), scaled to 0..1."""
    noise = np.random.default_rng(seed).normal(size=shape).astype(np.float32)
    smoothed = cv2.GaussianBlur(noise, (0, 0), sigma_px).reshape(shape)
    return (smoothed - smoothed.min()) / np.ptp(smoothed)


def generate_stained_pixels(width, height, seed):
    """Return a pink and purple RGB texture whose scale and colour depend on ``seed``."""
    density = generate_texture((height, width, 1), seed, sigma_px=1.5 + seed % 4)
    light, dark = np.array([245, 170 - 9 * (seed % 5), 205]), np.array([70, 30, 130])
    return (light + (dark - light) * density).astype(np.uint8)


def write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_nuclei_image(path, seed):
    """Write 16 dark ellipses on a pink background, larger for a larger ``seed``."""
    random = np.random.default_rng(seed)
    pixels = np.full((192, 192, 3), (235, 190, 215), np.uint8)
    for y in range(24, 192, 48):
        for x in range(24, 192, 48):
            axes = (random.integers(8, 13, 2) + 2 * seed).tolist()
            colour = random.integers((60, 30, 110), (90, 60, 140)).tolist()
            cv2.ellipse(pixels, (x, y), axes, random.uniform(0, 180), 0, 360, colour, -1)
    write_image(path, cv2.GaussianBlur(pixels, (0, 0), 1))


def write_mammogram(path, seed, has_mass):
    """Write a half disc of grey texture, with a bright mass at (70, 128) if ``has_mass``."""
    y, x = np.mgrid[:256, :192]
    grey = 90 + 40 * generate_texture((256, 192, 1), seed, sigma_px=6)[..., 0]
    grey += has_mass * 100 * np.exp(-((x - 70) ** 2 + (y - 128) ** 2) / (150 + 60 * seed))
    write_image(path, (grey * (x**2 + (y - 128) ** 2 < 160**2)).astype(np.uint8))


def write_mammogram_table(directory):
    """Write two mammograms with a mass and a normal one, and return the path of their table."""
    for seed, name in enumerate("abc"):
        write_mammogram(directory / f"{name}.png", seed, has_mass=name != "c")
    table = directory / "regions.csv"
    table.write_text(
        "path,label,x,y,radius\na.png,mass,70,128,20\nb.png,mass,70,128,24\nc.png,normal,,,\n"
    )
    return table


def write_volume(path, seed):
    """Write a NIfTI volume of 4 slices of 32 x 32 voxels."""
    path.parent.mkdir(parents=True, exist_ok=True)
    voxels = 60 + 190 * generate_texture((32, 32, 4), seed, sigma_px=1 + seed)
    nibabel.save(nibabel.Nifti1Image(voxels.astype(np.uint8), np.eye(4)), path)


def write_neuron(path, seed):
    """Write an SWC file of a random tree with 40 nodes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    random, points, lines = np.random.default_rng(seed), [np.zeros(3)], ["1 1 0 0 0 5 -1"]
    for node in range(2, 41):
        parent = node - 1 if node % 5 else int(random.integers(1, node))
        points.append(points[parent - 1] + random.normal(3, 6 + 2 * seed, 3))
        lines.append("{} 3 {:.2f} {:.2f} {:.2f} 1 {}".format(node, *points[-1], parent))
    path.write_text("\n".join(lines) + "\n")


def write_patch_table(directory):
    """Write 12 patches of 2 labels and 4 groups, and return the path of their table."""
    rows = ["path,label,group,split"]
    for index in range(12):
        write_image(directory / f"{index}.png", generate_stained_pixels(32, 32, 2 * index))
        rows.append(f"{index}.png,{'ab'[index % 2]},g{index // 3},all")
    table = directory / "labels.csv"
    table.write_text("\n".join(rows) + "\n")
    return table
