"""Texture in three dimensions."""

from slidekin.core.registry import RegistryEntry

METHODS = (
    RegistryEntry(
        "riesz3d",
        "Energies of 3D Riesz wavelets in the voxels around a tile; for volumes",
        f"{__name__}.riesz:Riesz3d",
    ),
    RegistryEntry(
        "glcm3d",
        "Grey-level co-occurrence in 13 directions around a tile; for volumes",
        f"{__name__}.glcm:Cooccurrence3d",
    ),
)
