"""Grouping of stained pixels into tissue fragments, filtered by size and shape."""

from dataclasses import dataclass

import numpy as np

from slidekin.tiling.morphology import Components, Mask, close_mask, open_mask

DISC = np.pi / 4  # Area over squared width.
# Widths of the largest hole to fill, the widest line to drop and the largest speck to drop.
VACUOLE_UM = 220.0
LINE_UM = 50.0
SPECK_UM = 150.0
# Dust and smudges are grey or faint, so a dull speck is dropped up to a larger size.
DULL_SPECK_UM = 250.0
# The same where the scale is unknown. The view may be a thumbnail, so little is dropped.
VACUOLE_PX = 28
LINE_PX = 5
SPECK_PX = 9
DULL_SPECK_PX = 30
# It may also be a close view of fat: at least this many larger holes with thin walls between them.
MESH_HOLES = 5
MESH_HOLE_PX = 200
MESH_WALL_PX = 15
# The fraction of a fragment's stained pixels that must look like tissue.
MIN_EVIDENCE = 0.3
# The fraction of a fragment that must be stained. Even fat has this much wall.
MIN_STAINED = 0.06


@dataclass(frozen=True)
class StainMasks:
    """Per-pixel classifications of an overview."""

    stained: Mask
    """Darker than glass, and not ink."""
    evidence: Mask
    """With a texture or a colour that rims, lines and dust lack."""
    vivid: Mask
    """Plainly coloured."""
    deep: Mask
    """Much darker than glass."""
    marks: Mask
    """Ink or a black border."""


def select_fragments(stain: StainMasks, mpp: float | None) -> Mask:
    """Fill vacuoles, then drop lines, specks and components with little evidence of tissue."""
    mask = close_mask(stain.stained, 3)
    if not mask.any():
        return mask
    holes = Components(~mask, connectivity=4)
    if mpp:
        vacuole = holes.areas < DISC * max(VACUOLE_UM / mpp, VACUOLE_PX / 2) ** 2
        line_px = min(max(LINE_UM / mpp, LINE_PX), 2 * LINE_PX)
        specks_px = SPECK_UM / mpp, DULL_SPECK_UM / mpp
    else:
        vacuole = holes.areas < DISC * VACUOLE_PX**2
        line_px, specks_px = LINE_PX, (SPECK_PX, DULL_SPECK_PX)
        larger = ~vacuole & (holes.areas < DISC * MESH_HOLE_PX**2)
        mask |= _find_mesh(mask, holes, larger & (holes.compute_means(stain.marks) == 0))
    # In a tiny image, what would be a line or a speck is all there is.
    size_px = min(mask.shape)
    components = Components(
        open_mask(mask | holes.select_mask(vacuole), int(min(line_px, size_px / 8)))
    )
    speck_px = np.where(components.compute_means(stain.vivid) > MIN_EVIDENCE, *specks_px)
    large = components.areas >= DISC * np.minimum(speck_px, size_px / 4) ** 2
    evidence = components.compute_means(stain.evidence & stain.stained)
    stained = components.compute_means(stain.stained)
    return components.select_mask(
        large & (stained > MIN_STAINED) & (evidence > MIN_EVIDENCE * stained)
    )


def _find_mesh(mask: Mask, holes: Components, candidates: Mask) -> Mask:
    """Return the ``candidates`` among ``holes`` that form clusters separated by thin walls."""
    if candidates.sum() < MESH_HOLES:
        return np.zeros_like(mask)
    # Each hole spreads a weight of one over its pixels, so a sum of weights counts holes.
    weights = holes.render_values(candidates / np.maximum(holes.areas, 1))
    clusters = Components(close_mask(weights > 0, MESH_WALL_PX))
    counts = np.rint(clusters.compute_means(weights) * clusters.areas)
    return clusters.select_mask(counts >= MESH_HOLES) & (weights > 0)
