"""The Kimia Path24C study (Shafiei, Babaie, Kalra and Tizhoosh, 2021), on any slides."""

from slidekin.evaluation.path24.comparison import study
from slidekin.evaluation.path24.dataset import Dataset, extract
from slidekin.evaluation.path24.extraction import CONFIGURATIONS, Configuration
from slidekin.evaluation.path24.published import PAPER, Path24Scores, score
from slidekin.evaluation.path24.results import Study

__all__ = [
    "CONFIGURATIONS",
    "PAPER",
    "Configuration",
    "Dataset",
    "Path24Scores",
    "Study",
    "extract",
    "score",
    "study",
]
