"""Retrieving regions of mammograms, voting mass or normal, and segmenting a mass."""

from slidekin.applications.mammograms.indexing import IndexingResult, add_regions
from slidekin.applications.mammograms.regions import circle
from slidekin.applications.mammograms.segmentation import Segmentation, segment
from slidekin.applications.mammograms.voting import MammogramClassification, classify

__all__ = [
    "IndexingResult",
    "MammogramClassification",
    "Segmentation",
    "add_regions",
    "circle",
    "classify",
    "segment",
]
