"""Analysis of single nuclei: detection, measurement, and classification of an image by vote."""

from slidekin.applications.cells.detection import find_nuclei
from slidekin.applications.cells.ingest import add_cells
from slidekin.applications.cells.nuclei import Nuclei
from slidekin.applications.cells.voting import CellClassification, VoteCount, classify

__all__ = ["CellClassification", "Nuclei", "VoteCount", "add_cells", "classify", "find_nuclei"]
