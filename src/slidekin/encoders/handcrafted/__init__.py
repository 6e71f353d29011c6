"""Hand-crafted feature encoders, which need no weights."""

from slidekin.core.registry import RegistryEntry

METHODS = tuple(
    RegistryEntry(name, summary, f"{__name__}.{target}")
    for name, summary, target in (
        ("lbp", "Histograms of local binary patterns at three radii", "lbp:LocalBinaryPatterns"),
        ("gist", "GIST: oriented energy on a coarse grid, for an image's layout", "gist:Gist"),
        ("hog", "Histograms of oriented gradients on a coarse grid", "hog:OrientedGradients"),
        ("colour_histogram", "A joint histogram of red, green and blue", "colour:ColourHistogram"),
        (
            "colour_moments",
            "Mean, deviation and skew of each CIELAB channel",
            "colour:ColourMoments",
        ),
        ("shape_moments", "Hu's seven invariants of the silhouette", "shape:ShapeMoments"),
        ("gabor", "Mean and deviation of 24 Gabor filters' responses", "gabor:Gabor"),
        ("tamura", "Tamura's coarseness, contrast and directionality", "tamura:Tamura"),
        ("glcm", "Haralick's statistics of grey-level co-occurrence", "glcm:Cooccurrence"),
        ("convergence", "Gradient convergence on the centre", "convergence:Convergence"),
    )
)
