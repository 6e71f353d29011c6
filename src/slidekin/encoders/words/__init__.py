"""Local descriptors, and bags of visual words over them."""

from slidekin.core.registry import RegistryEntry

METHODS = tuple(
    RegistryEntry(name, summary, f"{__name__}.{target}")
    for name, summary, target in (
        ("sift", "SIFT descriptors on a grid, for the vocabulary tree", "sift:Sift"),
        ("surf", "SURF descriptors on a grid, for the vocabulary tree", "surf:Surf"),
        ("local_lbp", "LBP histograms of patches, for the vocabulary tree", "lbp:LocalPatterns"),
        (
            "local_scattering",
            "Compressed scattering coefficients on a grid, for the vocabulary tree",
            "scattering:LocalScattering",
        ),
        ("bow_sift", "A bag of visual words over SIFT", "bags:SiftWords"),
        ("bow_surf", "A bag of visual words over SURF", "bags:SurfWords"),
        ("bow_lbp", "A bag of visual words over LBP histograms of patches", "bags:PatternWords"),
        ("scattering", "A histogram of compressed scattering coefficients", "bags:ScatteringWords"),
    )
)
